"""A name's versions side by side: which is live, how each did, and what the gate made of it."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from stagetune.training.pipeline.recipe import Recipe
from stagetune.training.pipeline.scores import SCORES_FILE, Comparison, Scores
from stagetune.training.pipeline.stage import VALIDATE, VALIDATE_INITIAL
from stagetune.training.registry.registry import State, Version
from stagetune.training.report.panel import Table
from stagetune.training.store.artifacts import Artifacts
from stagetune.training.store.records import DamagedError

_VERDICTS = {"better": "better", "worse": "worse", "unclear": "no clear difference"}


@dataclass(frozen=True)
class VersionRow:
    version: Version
    role: str
    score: str
    versus_baseline: Comparison | None

    skill: float | None
    """The share by which it beats the baseline in the deciding metric, where the recipe measures that."""

    skill_interval: tuple[float, float] | None
    decision: str
    reason: str

    @property
    def against_baseline(self) -> str:
        if self.versus_baseline is None:
            return ""
        words = "not tested" if self.versus_baseline.probability is None else _VERDICTS[self.versus_baseline.verdict]
        return words if self.skill is None else f"{self.skill:+.1%}, {words}"


def live_sentence(state: State) -> str:
    return f"Version {state.champion.number} is live." if state.champion else "No version is live."


def version_rows(recipe: Recipe[Any], state: State, artifacts: Artifacts) -> list[VersionRow]:
    """Newest first, retired versions too."""
    name, metric = next(iter(recipe.metrics.items()))
    sign = 1 if metric.higher_is_better else -1
    rows = []
    for version in reversed(state.versions.values()):
        versus = version.versus_baseline if version.split else _stored_comparison(version, artifacts)
        ends = sorted(sign * end for end in versus.interval) if versus and versus.interval else None
        decision, reason = _gate(state, version)
        row = VersionRow(
            version=version,
            role=state.role(version),
            score=f"{version.metrics[name]:{metric.format}}" if name in version.metrics else "",
            versus_baseline=versus,
            skill=sign * versus.change + 0.0 if versus and versus.change is not None else None,
            skill_interval=(ends[0], ends[1]) if ends else None,
            decision=decision,
            reason=reason,
        )
        rows.append(row)
    return rows


def version_table(recipe: Recipe[Any], rows: list[VersionRow]) -> Table:
    label = next(iter(recipe.metrics.values())).label
    cells = [
        [str(row.version.number), row.role, row.version.created[:10], row.score, row.against_baseline, row.decision]
        for row in rows
    ]
    return Table(["Version", "Role", "Trained", label, "Against the baseline", "The gate"], cells)


def _gate(state: State, version: Version) -> tuple[str, str]:
    """Its latest decision, in brief and in full."""
    if version.is_initial:
        return "kept the starting model", "Fine-tuning did not beat it."
    for past in state.judgements_of(version):
        if past.champion is None:
            return "promoted", past.reason
        return f"{'replaced' if past.promoted else 'did not beat'} version {past.champion}", past.reason
    return "not judged", ""


def _stored_comparison(version: Version, artifacts: Artifacts) -> Comparison | None:
    """For a version whose record has no verdict."""
    with suppress(DamagedError, KeyError):
        manifest = artifacts.find(version.stages[VALIDATE_INITIAL if version.is_initial else VALIDATE])
        return Scores.model_validate_json(artifacts.peek(manifest, SCORES_FILE)).versus_baseline
    return None
