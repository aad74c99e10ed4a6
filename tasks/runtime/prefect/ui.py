"""What Prefect's UI shows of a run or a study: log lines, a progress bar, artifacts, and an event for automations."""

import logging
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from contextvars import copy_context
from pathlib import Path
from uuid import UUID

from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.context import FlowRunContext
from prefect.events import emit_event
from prefect.logging import get_run_logger

from stagetune.tasks.runtime.driver import RunDriver, Study, StudyObserver
from stagetune.tasks.runtime.journal import Observer
from stagetune.tasks.runtime.prefect.artifacts import Verdicts, artifact_key, as_text, page_artifacts, result_artifacts
from stagetune.tasks.runtime.prefect.context import current
from stagetune.tasks.runtime.progress import Narrator, step_details
from stagetune.training.base.redaction import redact, redact_all
from stagetune.training.pipeline.job import Event
from stagetune.training.pipeline.outcome import Outcome, RunResult
from stagetune.training.pipeline.plan import Plan
from stagetune.training.pipeline.stage import CACHE_DATA
from stagetune.training.report.layout import Page

PROMOTED_EVENT = "stagetune.model.promoted"
_LINE_SECONDS = 10
_FIRST_BAR_SECONDS = 3
_BAR_SECONDS = 15  # each update is an event, which the server keeps and `--watch` prints
_LAST_UPDATE_SECONDS = 5


def log(line: str, level: int = logging.INFO) -> None:
    get_run_logger().log(level, redact(line))


def _save(artifacts: Iterable[ArtifactCreate], report: str | Path) -> None:
    """They are made as they are saved, and no failure of either fails the run."""
    client, flow_run = current()
    try:
        for artifact in artifacts:
            client.create_artifact(artifact.model_copy(update={"flow_run_id": flow_run.id}))
    except Exception as error:
        log(f"The artifacts could not be saved ({error!r}). See {report}", logging.WARNING)


class UiLog(Observer):
    """Log lines alone: all that a trial or a fold shows."""

    def __init__(self, label: str) -> None:
        self._prefix = f"{label}, " if label else ""
        self._narrator = Narrator(_LINE_SECONDS)
        self._is_suspended = False

    def stage_started(self, stage: str, work: str, reason: str) -> None:
        self._narrator = Narrator(_LINE_SECONDS)
        log(f"{self._prefix}{stage}: running ({reason})")

    def event(self, stage: str, event: Event) -> None:
        if line := self._narrator.line(event):
            # What reading finds is a warning at the run's end, unless it is harmless and has been told.
            is_warning = event["kind"] == "warning" and not stage.startswith(CACHE_DATA)
            log(f"{self._prefix}{stage}: {line}", logging.WARNING if is_warning else logging.INFO)
        if event["kind"] == "changes":
            log("\n  ".join([f"{self._prefix}{stage}: every change:", *event["changes"]]))
        self._stop_if_suspended()

    def _stop_if_suspended(self) -> None:
        """Prefect itself looks only between tasks. Raised here, its signal stops the job, which saves a checkpoint."""
        context = FlowRunContext.get()
        if context and context.flow_run_suspension_request.is_requested() and not self._is_suspended:
            self._is_suspended = True  # the job's last events are still to come
            context.flow_run_suspension_request.raise_if_requested()

    def stage_finished(self, outcome: Outcome) -> None:
        if outcome.status in ("cached", "skipped"):
            log(f"{self._prefix}{outcome.name}: {outcome.status} ({outcome.reason})")
        elif outcome.summary:
            log(f"{self._prefix}{outcome.name}: {outcome.summary}")


class UiObserver(UiLog):
    def __init__(self, run: RunDriver) -> None:
        super().__init__(run.label)
        self._run = run
        self._client, self._flow_run = current()
        self._finished_stages: set[str] = set()
        self._bar = _ProgressBar(artifact_key(run.plan.config.name, "progress"))

    def run_started(self, plan: Plan, parent: int | None) -> None:
        self._bar.start()
        if parent:
            log(f"Continuing from version {parent}.")

    def stage_started(self, stage: str, work: str, reason: str) -> None:
        super().stage_started(stage, work, reason)
        self._advance(0, stage)

    def event(self, stage: str, event: Event) -> None:
        super().event(stage, event)
        if event["kind"] == "step":
            details = f"{stage}, step {event['step']}/{event['total']}: {step_details(event)}"
            self._advance(event["step"] / event["total"], details)

    def stage_finished(self, outcome: Outcome) -> None:
        super().stage_finished(outcome)
        if outcome.status != "failed":
            self._finished_stages.add(outcome.name)

    def run_finished(self, result: RunResult) -> None:
        if result.error:  # and no time left to count down
            unfinished = next((stage.name for stage in result.stages if stage.status == "failed"), None)
            self._bar.wanted = (self._bar.wanted[0], f"stopped in {unfinished}" if unfinished else "stopped")
        else:
            self._advance(0, "done")
        self._bar.finish()
        for sentence in result.verdict:
            log(sentence)
        for warning in result.warnings:
            log(warning, logging.WARNING)
        if result.promoted:
            self._announce_promotion(result)
        if result.report:
            _save(self._artifacts(result), result.report)

    def _artifacts(self, result: RunResult) -> Iterator[ArtifactCreate]:
        verdicts = Verdicts(self._client, self._run.recipe, self._run.config)
        # A schedule that finds nothing new would otherwise fill the database with copies of the same pictures.
        if shows_all := self._run.has_news or not self._flow_run.auto_scheduled:
            yield from result_artifacts(self._run.recipe, result)
        if shows_all or verdicts.are_outdated():
            yield verdicts.of_run(result)

    def _advance(self, share_of_stage: float, details: str) -> None:
        self._bar.wanted = (
            100 * (len(self._finished_stages) + share_of_stage) / len(self._run.journal.outline),
            details,
        )

    def _announce_promotion(self, result: RunResult) -> None:
        resource = {"prefect.resource.id": f"stagetune.model.{result.name}", "prefect.resource.name": result.name}
        payload = {"version": result.version, "verdict": " ".join(result.verdict), "report": result.report}
        emit_event(PROMOTED_EVENT, resource, payload=redact_all(payload))


class UiStudy(StudyObserver):
    def __init__(self, study: Study) -> None:
        self._study = study

    def follow(self, run: RunDriver, promotes: bool) -> Observer:
        """A replay's promotions must not set off the automations that wait for real ones."""
        return UiObserver(run) if promotes else UiLog(run.label)

    def say(self, line: str) -> None:
        log(line)

    def reported(self, name: str, page: Page, report: Path) -> None:
        _save(self._artifacts(name, page, report), report)

    def _artifacts(self, name: str, page: Page, report: Path) -> Iterator[ArtifactCreate]:
        yield from page_artifacts(name, page)
        yield Verdicts(current()[0], self._study.recipe, self._study.config).of_page(name, page, report)


class _ProgressBar:
    """A progress artifact, kept up to date from a thread, so that a slow server never holds up a stage."""

    def __init__(self, key: str) -> None:
        self.wanted = (0.0, "starting")
        self._shown: tuple[float, str] | None = None
        self._key = key
        self._id: UUID | None = None
        self._finished = threading.Event()
        self._thread = threading.Thread(target=copy_context().run, args=(self._keep_showing,), daemon=True)

    def start(self) -> None:
        self._thread.start()

    def finish(self) -> None:
        self._finished.set()
        self._thread.join(_LAST_UPDATE_SECONDS)

    def _keep_showing(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._finished.wait(_BAR_SECONDS if self._id else _FIRST_BAR_SECONDS)
            if (wanted := self.wanted) != self._shown:
                with suppress(Exception):  # the next round tries again
                    self._show(round(wanted[0], 1), as_text(wanted[1]))
                    self._shown = wanted

    def _show(self, percent: float, description: str) -> None:
        client, flow_run = current()
        if self._id:
            client.update_artifact(self._id, ArtifactUpdate(data=percent, description=description))
        else:
            artifact = ArtifactCreate(
                key=self._key, type="progress", data=percent, description=description, flow_run_id=flow_run.id
            )
            self._id = client.create_artifact(artifact).id
