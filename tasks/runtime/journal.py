"""What has happened in a run. It is told to the observers, and kept in the store for the pages and the collector."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from stagetune.training.base.errors import StagetuneError
from stagetune.training.base.redaction import redact, redact_all
from stagetune.training.pipeline.alerts import STALE, Concerns
from stagetune.training.pipeline.job import Event
from stagetune.training.pipeline.outcome import EVERY_TIME, Outcome, RunResult
from stagetune.training.pipeline.plan import Plan
from stagetune.training.pipeline.runs import RunRecord
from stagetune.training.pipeline.stage import REPORT
from stagetune.training.registry.collector import wait_for_collector
from stagetune.training.store.artifacts import Manifest


class Observer:
    """How the terminal, Prefect's UI and trackers follow a run. Calls come from its thread, so they must not block."""

    def run_started(self, plan: Plan, parent: int | None) -> None:
        """`parent` is the version that a warm start continues from."""

    def stage_started(self, stage: str, work: str, reason: str) -> None:
        """Not called for a cached stage. `work` identifies this piece of work, and is the same after a resume."""

    def event(self, stage: str, event: Event) -> None:
        pass

    def stage_finished(self, outcome: Outcome) -> None:
        pass

    def run_finished(self, result: RunResult) -> None:
        """Also after a failure or an interruption, when `result.error` is set."""


class Journal:
    def __init__(self, plan: Plan, observers: Sequence[Observer] = ()) -> None:
        self.plan = plan
        self.observers = list(observers)
        self.record = RunRecord()
        self.outline: list[str] = []  # the names of all the stages, in order
        self.outcomes: dict[str, Outcome] = {}
        self.done: dict[str, Manifest] = {}
        self.rebuilt: set[str] = set()  # the stages whose files were found damaged
        self.is_scheduled = plan.config.schedule is not None
        self.concerns: Concerns = {}
        self._result = RunResult(name=plan.config.name, stages=[])
        self._warnings: list[str] = []

    def pin(self, key: str) -> None:
        """Write, then look: the collector does the same the other way round, so one always sees the other."""
        self.record.keys.append(key)
        self.plan.runs.save(self.record)
        wait_for_collector(self.plan.store)

    def keep(self, stage: str, manifest: Manifest) -> None:
        self.done[stage], self.record.stages[stage] = manifest, manifest.ref

    def note(self, **fields: Any) -> None:
        """Fields of the run's result, as soon as they are known: they are told even if a later stage fails."""
        self._result = self._result.model_copy(update=fields)

    def untold(self, warnings: Sequence[str], harmless: Mapping[str, str]) -> list[str]:
        """Without the harmless ones that the last run has told. The report has them all."""
        self.record.told = sorted(harmless.values())
        return [warning for warning in warnings if harmless.get(warning) not in self.plan.told]

    def note_concerns(self, concerns: Concerns) -> None:
        """Old data is no concern to someone who studies it."""
        self.concerns = {name: it for name, it in concerns.items() if name != STALE or self.is_scheduled or not it}
        if stale := self.concerns.get(STALE):
            self.warn(stale)

    def mark_finished(self) -> None:
        """From here on the collector keeps what this run used, and not all that it may have needed."""
        self.record.finished = True
        self.plan.runs.save(self.record)

    def warn(self, message: str) -> None:
        """About this run alone, so it is in the result and not in the report."""
        if redact(message) not in self._warnings:
            self._warnings.append(redact(message))

    def run_started(self, parent: int | None) -> None:
        for observer in self.observers:
            observer.run_started(self.plan, parent)

    def stage_started(self, stage: str, work: str, reason: str) -> None:
        for observer in self.observers:
            observer.stage_started(stage, work, reason)
        self._record(Outcome(name=stage, status="pending", reason=reason), running=stage)
        self._save()

    def event(self, stage: str, event: Event) -> None:
        shown = redact_all(event) if "message" in event else event
        for observer in self.observers:
            observer.event(stage, shown)
        if event["kind"] == "changes":
            self.record.outcomes[stage].changes = redact_all(event["changes"])
            self._save()

    def stage_finished(self, outcome: Outcome) -> None:
        """A cached stage costs no write of its own: the record is saved at each key that is pinned."""
        for observer in self.observers:
            observer.stage_finished(outcome)
        self._record(outcome, running=None)

    def run_finished(self, error: str | None) -> None:
        self.record.error = error
        if not self.record.finished:  # its work is kept for a week from now, however long ago it began
            self.record.stopped = time.time()
            self._save()
        for observer in self.observers:
            observer.run_finished(self.result())  # afresh, since an observer may warn
        self.record.warnings = redact_all(self.result().warnings)
        self._save()

    @property
    def has_news(self) -> bool:
        """Whether a stored stage has done work, or the champion has changed."""
        worked = any(it.status == "ran" and it.reason != EVERY_TIME for it in self.outcomes.values())
        return worked or self._result.promoted

    def result(self) -> RunResult:
        unreached = {name: Outcome(name=name, status="skipped", reason="the run stopped") for name in self.outline}
        # Programs rely on only promote and prune-checkpoints running every time. The report has a field of its own.
        stages = [it for it in (unreached | self.outcomes).values() if it.name != REPORT or it.status == "failed"]
        warnings = self._result.warnings + self._warnings
        return self._result.model_copy(update={"stages": stages, "warnings": warnings, "error": self.record.error})

    def _record(self, outcome: Outcome, running: str | None) -> None:
        self.record.outline, self.record.running = self.outline, running
        self.record.outcomes[outcome.name] = Outcome(**redact_all(outcome.model_dump(exclude={"key", "path"})))

    def _save(self) -> None:
        if self.record.keys:
            with suppress(OSError, StagetuneError):  # the work itself will meet the same fault, and report it
                self.plan.runs.save(self.record)
