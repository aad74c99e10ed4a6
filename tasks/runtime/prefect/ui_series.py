"""What Prefect's UI shows of a sweep or a replay: each run's tasks and log, and the report."""

from pathlib import Path

from prefect.logging import get_run_logger

from stagetune.tasks.runtime.prefect.artifacts import Verdicts, page_artifacts
from stagetune.tasks.runtime.prefect.server import current
from stagetune.tasks.runtime.prefect.ui import UiLog, UiObserver
from stagetune.tasks.runtime.run import Run
from stagetune.tasks.runtime.series import Series, SeriesObserver
from stagetune.training.base.redaction import redact
from stagetune.training.pipeline.observer import Observer
from stagetune.training.report.layout import Page


class UiSeries(SeriesObserver):
    def __init__(self, series: Series) -> None:
        self._series = series

    def follow(self, run: Run, promotes: bool) -> Observer:
        """A replay's promotions must not set off the automations that wait for real ones."""
        return UiObserver(run) if promotes else UiLog(run.label)

    def say(self, line: str) -> None:
        get_run_logger().info(line)

    def reported(self, name: str, page: Page, report: Path) -> None:
        client, flow_run = current()
        try:
            verdict = Verdicts(client, self._series.recipe, self._series.config).of_page(name, page, report)
            for artifact in (*page_artifacts(name, page), verdict):
                client.create_artifact(artifact.model_copy(update={"flow_run_id": flow_run.id}))
        except Exception as error:
            get_run_logger().warning(redact(f"The artifacts could not be saved ({error!r}). See {report}"))
