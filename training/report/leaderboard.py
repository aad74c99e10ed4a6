"""What a sweep reports. These models are the JSON of `sweep`."""

import shlex
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from stagetune.training.pipeline.outcome import Outcome, RunResult
from stagetune.training.pipeline.panel import ACCENT, MUTED, SECOND, Panel, Table, figure, png
from stagetune.training.pipeline.recipe import Recipe
from stagetune.training.pipeline.wording import Callout
from stagetune.training.report.layout import Page
from stagetune.training.report.standings import comparison_table

_MOST_DRAWN, _MOST_LISTED = 30, 6


class Trial(BaseModel):
    number: int
    overrides: list[str]

    validation: float | None = None
    """The sweep's metric, on the validation split."""

    others: dict[str, float] = {}
    """The same for the recipe's other contenders, such as a forecast's network without its blend."""

    metrics: dict[str, float] = {}
    stages: list[Outcome] = []
    error: str | None = None

    @property
    def label(self) -> str:
        return f"trial {self.number}"


class SweepResult(BaseModel):
    name: str
    metric: str = ""
    higher_is_better: bool = False
    trials: list[Trial]
    baseline: dict[str, float] | None = None
    best: list[str] | None = None
    run: RunResult | None = None
    report: str | None = None
    warnings: list[str] = []

    def ranked(self) -> list[Trial]:
        """Those with a score, best first. A tie goes by `others`, and then to the earlier trial."""
        sign = -1 if self.higher_is_better else 1
        scored = [trial for trial in self.trials if trial.validation is not None]
        return sorted(
            scored, key=lambda trial: [sign * it for it in (trial.metrics[self.metric], *trial.others.values())]
        )


def leaderboard(recipe: Recipe[Any], result: SweepResult) -> Table:
    metric, ranked = recipe.metrics[result.metric], result.ranked()
    keys, best = [word.partition("=")[0] for word in result.trials[0].overrides], ranked[0].validation
    rows = []
    for trial in [*ranked, *(trial for trial in result.trials if trial.error)]:
        score = "failed" if trial.validation is None else f"{trial.validation:{metric.format}}"
        behind = f"{abs(trial.validation / best - 1):.2%}" if trial.validation is not None and best else ""
        values = [word.partition("=")[2] for word in trial.overrides]
        others = [f"{trial.others[name]:{metric.format}}" if name in trial.others else "" for name in ranked[0].others]
        rows.append([str(trial.number), score, "best" if trial is ranked[0] else behind, *others, *values])
    headings = [recipe.other_contenders[name][0] for name in ranked[0].others]
    return Table(["Trial", metric.label, "Behind", *headings, *keys], rows)


def sweep_page(recipe: Recipe[Any], result: SweepResult) -> Page:
    assert result.run is not None
    ranked, run = result.ranked(), result.run
    direction = "higher" if result.higher_is_better else "lower"
    how = (
        f"Every trial is scored on the same samples of the validation split; {direction} is better. Those samples also "
        "chose each trial's checkpoint and then the winner, so these scores flatter it."
    )
    panels = [
        Panel("Leaderboard", how, leaderboard(recipe, result), _dots(recipe, result), meanings={}, gist=True),
        Panel(
            "The winner's test",
            "No other trial met the gate.",
            comparison_table(recipe, run.metrics, run.version, run.rival),
            meanings={each.label: each.meaning for each in recipe.metrics.values()},
            gist=True,
        ),
    ]
    if failed := [[trial.label, trial.error] for trial in result.trials if trial.error]:
        panels.append(Panel("Failed trials", table=Table(["Trial", "Error"], failed)))
    headline = f"Trial {ranked[0].number} is the best of {len(ranked)} on the validation split."
    state = "is the champion" if run.champion == run.version else "was not promoted"
    return Page(
        title=f"{result.name}, sweep",
        subtitle=f"Stagetune report · recipe {recipe.name}",
        callouts=[
            Callout("decision", headline, shlex.join(ranked[0].overrides)),
            Callout(
                "decision",
                f"It is version {run.version}, and {state}.",
                " ".join(dict.fromkeys([run.verdict[0], run.verdict[-1]])),
            ),
        ],
        warnings=[*result.warnings, *run.warnings],
        facts={"Trials": str(len(result.trials)), **_varied(result)},
        panels=panels,
        version=(run.version, Path(run.report).absolute().as_uri()) if run.version and run.report else None,
    )


def _varied(result: SweepResult) -> dict[str, str]:
    values: dict[str, dict[str, None]] = {}
    for key, _, value in (word.partition("=") for trial in result.trials for word in trial.overrides):
        values.setdefault(key, {})[value] = None
    return {key: ", ".join(own) if len(own) <= _MOST_LISTED else f"{len(own)} values" for key, own in values.items()}


def _dots(recipe: Recipe[Any], result: SweepResult) -> bytes:
    shown = result.ranked()[:_MOST_DRAWN]
    with figure(height=1.1 + 0.25 * len(shown)) as drawing:
        axes = drawing.subplots()
        colours = [SECOND] + [ACCENT] * (len(shown) - 1)
        axes.scatter([trial.metrics[result.metric] for trial in shown], [trial.label for trial in shown], c=colours)
        if baseline := (result.baseline or {}).get(result.metric):
            axes.axvline(baseline, color=MUTED, linestyle="--", label=recipe.baseline_label)
            drawing.legend(loc="outside upper left")
        axes.locator_params(axis="x", nbins=4)
        axes.set(
            xlabel=f"{recipe.metrics[result.metric].label},\non the validation split", ylim=(len(shown) - 0.5, -0.5)
        )
        return png(drawing)
