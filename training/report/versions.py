"""A name's versions side by side: which is live, how each did, and what the gate made of it."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from stagetune.training.pipeline.panel import Table
from stagetune.training.pipeline.recipe import Recipe
from stagetune.training.pipeline.scores import SCORES_FILE, Comparison, Metric, Scores
from stagetune.training.pipeline.stage import VALIDATE, VALIDATE_INITIAL
from stagetune.training.registry.registry import State, Version
from stagetune.training.store.artifacts import Artifacts
from stagetune.training.store.records import DamagedError

_VERDICTS = {"better": "better", "worse": "worse", "unclear": "no clear difference"}
_SEEN = Comparison(probability=None, detail="tested on seen data")
_TRAINED_UNTIL = "Last bar trained on"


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
        if self.versus_baseline is None:
            return ""
        if self.versus_baseline is _SEEN:
            return _SEEN.detail
        return "not tested" if self.versus_baseline.probability is None else _VERDICTS[self.versus_baseline.verdict]

    @property
    def against_baseline(self) -> str:
        return self.verdict if self.skill is None else f"{self.skill:+.1%} ({self.verdict})"


def live_sentence(state: State) -> str:
    return f"Version {state.served.number} is live." if state.served else "No version is live."


def deciding_metric(recipe: Recipe[Any], state: State) -> tuple[str, Metric]:
    """The first that any version has, since an older version may lack the recipe's first."""
    scored = [it for it in recipe.metrics.items() if any(it[0] in version.metrics for version in state.retained)]
    return next(iter(scored or recipe.metrics.items()))


def version_rows(recipe: Recipe[Any], state: State, artifacts: Artifacts) -> list[VersionRow]:
    """Newest first, retired versions too."""
    name, metric = deciding_metric(recipe, state)
    sign = 1 if metric.higher_is_better else -1
    rows = []
    for version in reversed(state.versions.values()):
        versus = version.versus_baseline if version.split else _stored_comparison(version, artifacts)
        value = version.metrics.get(name)
        if recipe.was_tested_on_seen(version.config, state.facts_of(version)):
            versus, value = _SEEN, None
        ends = sorted(sign * end for end in versus.interval) if versus and versus.interval else None
        passed, decision, reason = _gate(state, version)
        copy, learnt = state.refitted.get(version.number), version.facts.get(_TRAINED_UNTIL, "")
        row = VersionRow(
            version=version,
            role=state.role(version),
            is_served=version is state.served,
            value=value,
            score="" if value is None else f"{value:{metric.format}}",
            trained_until=copy.trained_until if copy else learnt if learnt[:1].isdigit() else None,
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


def _stored_comparison(version: Version, artifacts: Artifacts) -> Comparison | None:
    """For a version whose record has no verdict."""
    with suppress(DamagedError, KeyError):
        manifest = artifacts.find(version.stages[VALIDATE_INITIAL if version.is_initial else VALIDATE])
        return Scores.model_validate_json(artifacts.peek(manifest, SCORES_FILE)).versus_baseline
    return None
