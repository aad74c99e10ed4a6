"""Where a run's model stands, in numbers and in plain words."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field

from stagetune.training.pipeline.alerts import Concerns
from stagetune.training.pipeline.panel import NO_VALUE, Panel, Table
from stagetune.training.pipeline.parts import Finished
from stagetune.training.pipeline.recipe import Recipe
from stagetune.training.pipeline.scores import Comparison, Metric, Rung, Scores, Study, Verdict
from stagetune.training.pipeline.stage import REFIT, VALIDATE
from stagetune.training.pipeline.wording import INTERVAL, Callout, callout, format_moment
from stagetune.training.registry.gate import Contenders, Decision
from stagetune.training.registry.incumbents import Incumbents
from stagetune.training.registry.locate import open_version
from stagetune.training.registry.registry import State

Metrics = dict[str, float]
_MODELS = ("initial", "champion")
_HEADINGS = {"model": "This model", "baseline": "Baseline", "initial": "Starting model", "champion": "Champion"}
_RUNGS = {
    "statistical": "Statistical model, against the baseline",
    "head": "Head, against that",
    "backbone": "Backbone, against both",
    "model": "This model, against the baseline",
    "fine_tuning": "Backbone alone, against it untouched",
}


class Columns(BaseModel):
    """By contender: its metrics, and how this run's model compares with it."""

    metrics: dict[str, dict[str, float]]
    comparisons: dict[str, Comparison] = {}

    @classmethod
    def of(cls, scores: Scores) -> Self:
        metrics = {"model": scores.metrics, "baseline": scores.baseline, **scores.others}
        comparisons = {"baseline": scores.versus_baseline, **scores.versus_others}
        return cls(
            metrics={name: own for name, own in metrics.items() if own is not None},
            comparisons={name: own for name, own in comparisons.items() if own},
        )

    @property
    def versus(self) -> dict[str, Verdict]:
        return {name: comparison.verdict for name, comparison in self.comparisons.items()}

    def add(self, contender: str, metrics: dict[str, float] | None, comparison: Comparison | None) -> None:
        if metrics is not None:
            self.metrics[contender] = metrics
        if comparison is not None:
            self.comparisons[contender] = comparison


class Standings(Columns):
    name: str
    version: int
    is_champion: bool
    parent: int | None
    decision: str
    split: str
    warnings: list[str]
    targets: dict[str, Columns] = {}
    ladder: dict[str, dict[str, Rung]] = {}
    studies: dict[str, Study] = {}

    champion: int | None = None
    """The version in the champion's column."""

    trained_until: str | None = None
    served: str | None = None
    """Says what is served, when that is a refitted model."""

    concerns: Concerns = Field({}, exclude=True)

    def meet(
        self, name: str, metrics: Metrics | None, comparison: Comparison | None, targets: Mapping[str, Metrics]
    ) -> None:
        """Adds another model's column, for each target."""
        self.add(name, metrics, comparison)
        for target, columns in self.targets.items():
            columns.add(name, targets.get(target), comparison.targets.get(target) if comparison else None)
        for target, rung in comparison.fine_tuning.items() if comparison and name == "initial" else ():
            self.ladder.setdefault(target, {})["fine_tuning"] = rung

    def callouts(self, recipe: Recipe[Any]) -> list[Callout]:
        """A further target's are joined. Those with other models come last, and judge all the targets together."""
        names = {
            "baseline": recipe.baseline_label,
            **{contender: name for contender, (_, name) in recipe.other_contenders.items()},
            "initial": "its starting model",
            "champion": f"the champion it met (version {self.champion})",
        }

        def of(columns: Columns, models: bool) -> list[Callout]:
            chosen = [pair for pair in columns.comparisons.items() if (pair[0] in _MODELS) == models]
            return [callout(comparison, "This model", names[contender]) for contender, comparison in chosen]

        further = [
            Callout(own[0].kind, " ".join(it.headline for it in own), own[-1].detail)
            for columns in self.targets.values()
            if (own := of(columns, models=False))
        ]
        studies = [callout(verdict, "", "") for study in self.studies.values() for verdict in study.verdicts]
        return [*of(self, models=False), *further, *studies, *of(self, models=True)]

    def verdict(self, recipe: Recipe[Any]) -> list[str]:
        return [*map(str, self.callouts(recipe)), self.decision, *filter(None, [self.served])]


def standings_of(run: Finished[Any], incumbents: Incumbents, contenders: Contenders, decision: Decision) -> Standings:
    recipe, scores = incumbents.plan.recipe, Scores.read(run.folder(VALIDATE))
    own = [manifest for name, manifest in run.manifests.items() if manifest.ref.kind == name]  # not another's
    warnings = [warning for manifest in own for warning in manifest.warnings] + recipe.commentary.warnings(run)
    standings = Standings(
        name=run.config.name,
        version=decision.version,
        is_champion=decision.champion == decision.version,
        parent=incumbents.parent.number if incumbents.parent else None,
        decision=f"{decision.reason} {_tries(recipe, incumbents.registry.state(), decision.version)}",
        split=scores.split,
        **dict(Columns.of(scores)),
        targets={name: Columns.of(own) for name, own in scores.targets.items()},
        ladder=scores.ladder,
        studies=scores.studies,
        warnings=list(dict.fromkeys(warnings)),
    )
    if initial := contenders.initial:
        standings.meet("initial", initial.metrics, initial.comparison, initial.targets)
    champion, judgement = contenders.champion, decision.judgement
    if champion and champion.comparison and incumbents.champion:
        standings.meet("champion", champion.metrics, champion.comparison, champion.targets)
        standings.champion = incumbents.champion.number
    elif judgement and judgement.comparison and judgement.scored_by == contenders.scored_by:
        # The model is the champion by now: go on showing the one it replaced.
        standings.meet("champion", judgement.champion_metrics, judgement.comparison, judgement.champion_targets)
        standings.champion = judgement.champion
    return standings


def with_served(standings: Standings, run: Finished[Any], incumbents: Incumbents) -> Standings:
    """With what is said of the model in service, which is the champion, held-out or refitted."""
    state, recipe = incumbents.registry.state(), incumbents.plan.recipe
    if (version := state.served) is None:
        return standings
    refitted = state.refitted.get(version.number)

    def folder() -> Path:
        return open_version(recipe, run.config, run.store, version, refitted).folder

    fresh = recipe.commentary.freshness(run, folder)
    warnings = [*standings.warnings, *(run.manifests[REFIT].warnings if REFIT in run.manifests else [])]
    if objection := incumbents.objection(run):
        warnings.append(
            f"What is served stays as it is: {objection}. For another project, set another `name`. To serve this "
            f"run's model all the same: `stagetune models promote CONFIG {standings.version} --held-out`."
        )
    elif state.stand_in:
        warnings.append(
            f"Version {version.number} is still served, since the champion has no refitted model that is as recent. "
            f"To serve the champion as it is: `stagetune models promote CONFIG {state.champions[-1]}`."
        )
    until = format_moment(fresh.trained_until) if fresh.trained_until else None
    served = f"Version {version.number} is served refitted, and has learnt from bars up to {until}."
    return standings.model_copy(
        update={
            "trained_until": until,
            "served": served if refitted and until else None,
            "warnings": [*warnings, *fresh.warnings],
            "concerns": fresh.concerns,
        }
    )


def _tries(recipe: Recipe[Any], state: State, number: int) -> str:
    """The gate's confidence is for one try. Retired versions count too, since they had theirs."""
    ours = state.versions[number]
    others = [version for version in state.versions.values() if not version.is_initial]
    # Without dates, what is held out stays so as the data grows.
    others = [it for it in others if not (ours.dates and it.dates) or ours.dates.shares_test(it.dates)]
    tried = {version.model.digest for version in (ours, *others)}
    if len(tried) == 1:
        return f"So far 1 model has been tried on these {recipe.test_label}: this one."
    return (
        f"So far {len(tried)} models have been tried on these {recipe.test_label} or some of them; "
        "each try adds to the chance that one passes by luck."
    )


def ladder_panels(ladder: Mapping[str, Mapping[str, Rung]]) -> list[Panel]:
    """None for a model that has no ladder."""

    def cell(rung: Rung) -> str:
        if rung.change is None:
            return rung.reason or NO_VALUE
        ends = " to ".join(f"{100 * end:+.1f}" for end in rung.interval or ())
        return f"{rung.change:+.1%} ({ends})".removesuffix(" ()")

    rows = [
        [label, *(cell(rungs.get(name, Rung())) for rungs in ladder.values())]
        for name, label in _RUNGS.items()
        if any(name in rungs for rungs in ladder.values())
    ]
    about = f"What each step of the model does to the loss, with its {INTERVAL}. Below zero is better."
    table = Table(["Change in the loss", *map(str.capitalize, ladder)], rows)
    return [Panel("The ladder", about, table, meanings={})] if rows else []


def comparison_table(
    recipe: Recipe[Any],
    metrics: Mapping[str, Mapping[str, float]],
    version: int | None = None,
    champion: int | None = None,
) -> Table:
    headings = _HEADINGS | {contender: heading for contender, (heading, _) in recipe.other_contenders.items()}
    headings |= {"model": f"Version {version}"} if version else {}
    headings |= {"champion": f"Version {champion} (the champion it met)"} if champion else {}
    return score_table(recipe.metrics, headings, metrics)


def score_table(
    metrics: Mapping[str, Metric], headings: Mapping[str, str], scores: Mapping[str, Mapping[str, float]]
) -> Table:
    """A column for each contender in `scores`, and a row for each metric that "model" has."""

    def cell(contender: str, name: str) -> str:
        metric, value = metrics[name], scores[contender].get(name)
        return "" if value is None or (contender != "model" and not metric.comparable) else f"{value:{metric.format}}"

    names = [name for name in metrics if name in scores["model"]]
    rows = [[metrics[name].label, *(cell(contender, name) for contender in scores)] for name in names]
    return Table(["Metric", *(headings[contender] for contender in scores)], rows)
