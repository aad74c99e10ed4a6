"""Work that is several runs and ends with a report of its own: a sweep, or a replay."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

from stagetune.tasks.runtime.launch.job_process import warm_torchrun
from stagetune.tasks.runtime.run import Run
from stagetune.tasks.runtime.walk import Artifact, Walk
from stagetune.training.base.redaction import redact
from stagetune.training.pipeline.launch import Launcher
from stagetune.training.pipeline.observer import Observer
from stagetune.training.pipeline.plan import Plan
from stagetune.training.report.archive import Archive
from stagetune.training.report.layout import Page
from stagetune.training.report.page import REPORT_FILE

Steps = Callable[[Walk], Artifact]
"""A body that returns its last task's artifact."""


class SeriesObserver:
    """How the terminal and Prefect's UI follow a series. Calls may come from several threads."""

    def follow(self, run: Run, promotes: bool) -> Observer:
        """`promotes` is true for a run that may change the champion that is served."""
        return Observer()

    def say(self, line: str) -> None:
        pass

    def reported(self, name: str, page: Page, report: Path) -> None:
        pass


class Series:
    in_flow_run = False
    has_news = True

    def __init__(self, plan: Plan, launcher: Launcher, observers: Sequence[SeriesObserver]) -> None:
        self.plan, self.recipe, self.config = plan, plan.recipe, plan.config
        self.observers = list(observers)
        self.page: Page | None = None
        self._launcher = launcher
        self._warnings: list[str] = []

    def walk(self, body: Callable[[Self], object]) -> None:
        with warm_torchrun():
            body(self)

    def warn(self, message: str) -> None:
        self._warnings.append(redact(message))

    def conclusion(self) -> str:
        return " ".join(callout.headline for callout in self.page.callouts) if self.page else ""

    def _say(self, line: str) -> None:
        for observer in self.observers:
            observer.say(redact(line))

    def _followed(self, run: Run, label: str, promotes: bool = False) -> Run:
        run.label, run.in_flow_run = label, self.in_flow_run
        run.observers += [observer.follow(run, promotes) for observer in self.observers]
        return run

    def _keep_report(self, kind: str, question: object, page: Page, files: Mapping[str, bytes] | None = None) -> Path:
        self.page = page
        report = Archive(self.plan.store.storage, self.config.name).keep(kind, question, page, files) / REPORT_FILE
        for observer in self.observers:
            observer.reported(f"{self.config.name}-{kind}", page, report)
        return report


def artifact_of(run: Run, steps: Steps) -> Artifact:
    made: list[Artifact] = []
    run.walk(lambda walk: made.append(steps(walk)))
    return made[-1]
