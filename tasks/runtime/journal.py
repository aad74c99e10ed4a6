"""Notes in a run's record how far it has come, for the pages."""

from collections.abc import Callable
from contextlib import suppress

from stagetune.training.base.errors import StagetuneError
from stagetune.training.base.redaction import redact_all
from stagetune.training.pipeline.job import Event
from stagetune.training.pipeline.observer import Observer
from stagetune.training.pipeline.outcome import Outcome, RunResult
from stagetune.training.pipeline.runs import RunRecord, Runs


class Journal(Observer):
    """A cached stage costs no write of its own: the run saves its record at each key that it pins."""

    def __init__(self, runs: Runs, record: RunRecord, outline: Callable[[], list[str]]) -> None:
        self._runs = runs
        self._record = record
        self._outline = outline

    def stage_started(self, stage: str, work: str, reason: str) -> None:
        self._note(Outcome(name=stage, status="pending", reason=reason), running=stage)
        self._save()

    def event(self, stage: str, event: Event) -> None:
        if event["kind"] == "changes":
            self._record.outcomes[stage].changes = redact_all(event["changes"])
            self._save()

    def stage_finished(self, outcome: Outcome) -> None:
        self._note(outcome, running=None)

    def run_finished(self, result: RunResult) -> None:
        self._record.error, self._record.warnings = result.error, redact_all(result.warnings)
        self._save()

    def _note(self, outcome: Outcome, running: str | None) -> None:
        self._record.outline, self._record.running = self._outline(), running
        self._record.outcomes[outcome.name] = Outcome(**redact_all(outcome.model_dump(exclude={"key", "path"})))

    def _save(self) -> None:
        if self._record.keys:
            with suppress(OSError, StagetuneError):  # the work itself will meet the same fault, and report it
                self._runs.save(self._record)
