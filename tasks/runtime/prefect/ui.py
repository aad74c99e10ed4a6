"""What Prefect's UI shows of a run: log lines, a progress bar, artifacts, and an event for automations."""

import threading
from contextlib import suppress
from contextvars import copy_context
from uuid import UUID

from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate
from prefect.context import FlowRunContext
from prefect.events import emit_event
from prefect.logging import get_run_logger

from stagetune.tasks.runtime.prefect.artifacts import Verdicts, artifact_key, result_artifacts
from stagetune.tasks.runtime.prefect.markdown import as_text
from stagetune.tasks.runtime.prefect.server import current
from stagetune.tasks.runtime.progress import Narrator, step_details
from stagetune.tasks.runtime.run import Run
from stagetune.training.base.redaction import redact, redact_all
from stagetune.training.pipeline.job import Event
from stagetune.training.pipeline.observer import Observer
from stagetune.training.pipeline.outcome import Outcome, RunResult
from stagetune.training.pipeline.plan import Plan

PROMOTED_EVENT = "stagetune.model.promoted"
_LINE_SECONDS = 10
_FIRST_BAR_SECONDS = 3
_BAR_SECONDS = 15  # each update is an event, which the server keeps and `--watch` prints
_LAST_UPDATE_SECONDS = 5


class UiLog(Observer):
    """Log lines alone: all that a trial or a fold shows."""

    def __init__(self, label: str) -> None:
        self._prefix = f"{label}, " if label else ""
        self._narrator = Narrator(_LINE_SECONDS)
        self._is_suspended = False

    def stage_started(self, stage: str, work: str, reason: str) -> None:
        self._narrator = Narrator(_LINE_SECONDS)
        get_run_logger().info(redact(f"{self._prefix}{stage}: running ({reason})"))

    def event(self, stage: str, event: Event) -> None:
        if line := self._narrator.line(event):
            logger = get_run_logger()
            (logger.warning if event["kind"] == "warning" else logger.info)(f"{self._prefix}{stage}: {line}")
        if event["kind"] == "changes":
            get_run_logger().info(redact("\n  ".join([f"{self._prefix}{stage}: every change:", *event["changes"]])))
        self._stop_if_suspended()

    def _stop_if_suspended(self) -> None:
        """Prefect itself looks only between tasks. Raised here, its signal stops the job, which saves a checkpoint."""
        context = FlowRunContext.get()
        if context and context.flow_run_suspension_request.is_requested() and not self._is_suspended:
            self._is_suspended = True  # the job's last events are still to come
            context.flow_run_suspension_request.raise_if_requested()

    def stage_finished(self, outcome: Outcome) -> None:
        if outcome.status in ("cached", "skipped"):
            get_run_logger().info(redact(f"{self._prefix}{outcome.name}: {outcome.status} ({outcome.reason})"))
        elif outcome.summary:
            get_run_logger().info(redact(f"{self._prefix}{outcome.name}: {outcome.summary}"))


class UiObserver(UiLog):
    def __init__(self, run: Run) -> None:
        super().__init__(run.label)
        self._run = run
        self._client, self._flow_run = current()
        self._finished_stages: set[str] = set()
        self._bar = _ProgressBar(artifact_key(run.plan.config.name, "progress"))

    def run_started(self, plan: Plan, parent: int | None) -> None:
        self._bar.start()
        if parent:
            get_run_logger().info(f"Continuing from version {parent}.")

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
        logger = get_run_logger()
        for sentence in result.verdict:
            logger.info(redact(sentence))
        for warning in result.warnings:
            logger.warning(redact(warning))
        if result.promoted:
            self._announce_promotion(result)
        if result.report:
            try:
                for artifact in self._artifacts(result):
                    self._client.create_artifact(artifact.model_copy(update={"flow_run_id": self._flow_run.id}))
            except Exception as error:
                logger.warning(redact(f"The artifacts could not be saved ({error!r}). See {result.report}"))

    def _artifacts(self, result: RunResult) -> list[ArtifactCreate]:
        verdicts = Verdicts(self._client, self._run.recipe, self._run.config)
        # A schedule that finds nothing new would otherwise fill the database with copies of the same pictures.
        if self._flow_run.auto_scheduled and not self._run.has_news:
            return [verdicts.of_run(result)] if verdicts.are_outdated() else []
        return [*result_artifacts(self._run.recipe, result), verdicts.of_run(result)]

    def _advance(self, share_of_stage: float, details: str) -> None:
        self._bar.wanted = (100 * (len(self._finished_stages) + share_of_stage) / len(self._run.outline), details)

    def _announce_promotion(self, result: RunResult) -> None:
        resource = {"prefect.resource.id": f"stagetune.model.{result.name}", "prefect.resource.name": result.name}
        payload = {"version": result.version, "verdict": " ".join(result.verdict), "report": result.report}
        emit_event(PROMOTED_EVENT, resource, payload=redact_all(payload))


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
