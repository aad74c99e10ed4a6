"""The promote stage: compares the contenders, asks the gate, and leaves the report."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from stagetune.training.pipeline.keys import Ingredients, Input
from stagetune.training.pipeline.plan import Plan
from stagetune.training.pipeline.recipe import Findings, Finished
from stagetune.training.pipeline.redaction import redact_all
from stagetune.training.pipeline.scores import Scores
from stagetune.training.pipeline.stage import PROBE, VALIDATE, VALIDATE_CHAMPION, VALIDATE_INITIAL
from stagetune.training.registry.gate import Contender, Decision, Gate
from stagetune.training.registry.registry import Version
from stagetune.training.report.page import REPORT_FILE, REPORT_VERSION, write_report
from stagetune.training.report.standings import Standings
from stagetune.training.store.artifacts import Manifest, Ref
from stagetune.training.store.records import DamagedError, now


@dataclass(frozen=True)
class Conclusion:
    fields: dict[str, Any]
    """Of `RunResult`."""

    report: Ref
    summary: str


def conclude(
    plan: Plan, done: Mapping[str, Manifest], folder: Callable[[str], Path], pin: Callable[[str], None]
) -> Conclusion:
    for name in (VALIDATE, VALIDATE_INITIAL):  # first, since repairing a damaged model can change its scores
        if name in done:
            folder(plan.model_stage(name))
    return _Concluder(plan, done, folder, pin).conclude()


class _Concluder:
    def __init__(
        self, plan: Plan, done: Mapping[str, Manifest], folder: Callable[[str], Path], pin: Callable[[str], None]
    ) -> None:
        self._plan = plan
        self._done = done
        self._folder = folder
        self._pin = pin
        self._finished = Finished(plan.config, folder, {name: manifest.notes for name, manifest in done.items()})
        self._findings: Callable[[], Findings] = cache(lambda: plan.recipe.findings(self._finished))

    def conclude(self) -> Conclusion:
        plan = self._plan
        model, initial, champion = map(self._contender, (VALIDATE, VALIDATE_INITIAL, VALIDATE_CHAMPION))
        assert model is not None
        decision = Gate(plan.config.promote, self._done[VALIDATE].key, model, initial, champion).decide(plan.registry)
        standings = self._standings(decision, initial, champion)
        delivered = plan.recipe.deliver(self._finished)
        report = self._report(standings)
        fields = {
            "model": str(self._folder(plan.model_stage())),
            "report": str(plan.store.artifacts.open(report) / REPORT_FILE),
            "version": decision.version,
            "champion": decision.champion,
            "promoted": decision.promoted_now,
            "verdict": standings.verdict(plan.recipe),
            "metrics": standings.metrics,
            "versus": {name: comparison.verdict for name, comparison in standings.comparisons.items()},
            "warnings": standings.warnings,
        }
        state = "promoted" if decision.promoted_now else "is the champion"
        summary = f"version {decision.version} {state if decision.champion == decision.version else 'not promoted'}"
        summary += f"; copied to {' and '.join(delivered)}" if delivered else ""
        return Conclusion(fields, report.ref, summary)

    def _contender(self, validate: str) -> Contender | None:
        if validate not in self._done:
            return None
        scores = self._folder(validate)
        metrics = Scores.read(scores).metrics
        digests = {name: self._done[name].ingredients.inputs["model"].digest for name in (VALIDATE, validate)}
        is_rival = digests[validate] != digests[VALIDATE]
        return Contender(
            digests[validate],
            metrics,
            as_version=None
            if validate == VALIDATE_CHAMPION
            else lambda number: self._version(number, validate, metrics),
            comparison=self._plan.recipe.compare(self._folder(VALIDATE), scores) if is_rival else None,
        )

    def _version(self, number: int, validate: str, metrics: dict[str, float]) -> Version:
        plan = self._plan
        is_initial = validate == VALIDATE_INITIAL
        stages = (plan.model_stage(validate), validate) if is_initial else self._done
        return Version(
            number=number,
            recipe=plan.recipe.name,
            created=now(),
            model=self._done[plan.model_stage(validate)].ref,
            stages={name: self._done[name].ref for name in stages},
            data_digest=plan.data_digest,
            facts={} if is_initial else dict(self._findings().facts),
            config=redact_all(plan.config.model_dump(mode="json", exclude={"runtime", "tracking"})),
            parent=plan.parent.number if plan.parent else None,
            metrics=metrics,
            is_initial=is_initial,
        )

    def _standings(self, decision: Decision, initial: Contender | None, champion: Contender | None) -> Standings:
        plan = self._plan
        scores = Scores.read(self._folder(VALIDATE))
        own = [manifest for name, manifest in self._done.items() if plan.stages[name].kind == name]
        warnings = [warning for manifest in own for warning in manifest.warnings] + plan.recipe.warnings(self._finished)
        standings = Standings(
            name=plan.config.name,
            version=decision.version,
            is_champion=decision.champion == decision.version,
            parent=plan.parent.number if plan.parent else None,
            decision=decision.reason,
            split=scores.split,
            metrics={"model": scores.metrics},
            warnings=list(dict.fromkeys(warnings)),
        )
        standings.add("baseline", scores.baseline, scores.versus_baseline)
        if initial:
            standings.add("initial", initial.metrics, initial.comparison)
        judgement = decision.judgement
        if champion and champion.comparison and plan.champion:
            standings.add("champion", champion.metrics, champion.comparison)
            standings.rival = plan.champion.number
        elif judgement and judgement.comparison and judgement.scored_by == self._done[VALIDATE].key:
            # The model is the champion by now: go on showing the one it replaced.
            standings.add("champion", judgement.champion_metrics, judgement.comparison)
            standings.rival = judgement.champion
        return standings

    def _report(self, standings: Standings) -> Manifest:
        """An artifact like any other, so that an unchanged run draws nothing."""
        artifacts = self._plan.store.artifacts
        shown = {name: m for name, m in self._done.items() if name not in (PROBE, VALIDATE_CHAMPION)}
        ingredients = Ingredients(
            kind="report",
            version=REPORT_VERSION,
            settings=standings.model_dump(mode="json"),
            inputs={name: Input(digest=manifest.key + manifest.digest) for name, manifest in shown.items()},
        )
        self._pin(ingredients.key)
        found = artifacts.lookup(ingredients.kind, ingredients.key)
        if found.manifest:
            try:
                artifacts.open(found.manifest)
            except DamagedError:
                pass
            else:
                return found.manifest
        findings = self._findings()
        output = artifacts.begin(ingredients)
        write_report(output, self._plan.recipe, standings, findings, shown, self._folder)
        return artifacts.publish(ingredients, found.next_generation, output, {}, [])
