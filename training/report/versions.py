"""A name's versions side by side: which is live, how each did, and what the gate made of it."""

from dataclasses import dataclass
from typing import Any

from stagetune.training.pipeline.panel import Table
from stagetune.training.pipeline.recipe import Recipe
from stagetune.training.pipeline.scores import Comparison, Metric
from stagetune.training.pipeline.wording import format_moment, in_brief
from stagetune.training.registry.registry import State, Version


@dataclass(frozen=True)
class VersionRow:
    version: Version
    role: str
    is_served: bool
    value: float | None
    score: str
    """The deciding metric, as a number and as text."""

    trained_until: str | None
    """Of what is served for it."""

    versus_baseline: Comparison | None

    skill: float | None
    """The share by which it beats the baseline in the deciding metric, where the recipe measures that."""

    skill_interval: tuple[float, float] | None
    passed: bool
    decision: str
    reason: str
    """The gate's latest word on it, in brief and in full."""

    @property
    def verdict(self) -> str:
        if self.version.tested_on_seen:
            return "tested on seen data"
        return in_brief(self.versus_baseline) if self.versus_baseline else ""

    @property
    def against_baseline(self) -> str:
        return self.verdict if self.skill is None else f"{self.skill:+.1%} ({self.verdict})"


def live_sentence(state: State) -> str:
    return f"Version {state.served.number} is live." if state.served else "No version is live."


def deciding_metric(recipe: Recipe[Any], state: State) -> tuple[str, Metric]:
    """The first that any version has, since an older version may lack the recipe's first."""
    scored = [it for it in recipe.metrics.items() if any(it[0] in version.metrics for version in state.retained)]
    return next(iter(scored or recipe.metrics.items()))


def version_rows(recipe: Recipe[Any], state: State) -> list[VersionRow]:
    """Newest first, retired versions too."""
    name, metric = deciding_metric(recipe, state)
    sign = 1 if metric.higher_is_better else -1
    rows = []
    for version in reversed(state.versions.values()):
        versus, value = version.versus_baseline, version.metrics.get(name)
        if version.tested_on_seen:
            versus, value = Comparison(probability=None, detail=""), None
        ends = sorted(sign * end for end in versus.interval) if versus and versus.interval else None
        passed, decision, reason = _gate(state, version)
        if version.number in state.by_hand:
            decision = f"promoted by hand ({decision})" if not passed else "promoted again by hand"
        served = state.refitted.get(version.number) or version.dates
        row = VersionRow(
            version=version,
            role=state.role(version),
            is_served=version is state.served,
            value=value,
            score="" if value is None else f"{value:{metric.format}}",
            trained_until=format_moment(served.trained_until) if served and served.trained_until else None,
            versus_baseline=versus,
            skill=sign * versus.change + 0.0 if versus and versus.change is not None else None,
            skill_interval=(ends[0], ends[1]) if ends else None,
            passed=passed,
            decision=decision,
            reason=reason,
        )
        rows.append(row)
    return rows


def version_table(metric: Metric, rows: list[VersionRow]) -> Table:
    cells = [
        [str(row.version.number), row.role, row.version.created[:10], row.score, row.against_baseline, row.decision]
        for row in rows
    ]
    return Table(["Version", "Role", "Trained", metric.label, "Against the baseline", "The gate"], cells)


def _gate(state: State, version: Version) -> tuple[bool, str, str]:
    if version.is_initial:
        return True, "kept the starting model", "Fine-tuning did not beat it."
    if (last := next(iter(state.judgements_of(version)), None)) is None:
        return False, "not judged", ""
    met = f"{'replaced' if last.promoted else 'did not beat'} version {last.champion}"
    return last.promoted, met if last.champion else "promoted", last.reason
