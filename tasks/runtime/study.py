"""A study is several runs that end in a report of its own: a sweep, or a replay."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self

from stagetune.tasks.runtime.driver import Driver, RunDriver
from stagetune.tasks.runtime.journal import Observer
from stagetune.tasks.runtime.launch.job_process import warm_torchrun
from stagetune.training.base.redaction import redact
from stagetune.training.pipeline.launch import Launcher
from stagetune.training.pipeline.plan import Plan
from stagetune.training.report.archive import Archive
from stagetune.training.report.layout import Page
from stagetune.training.report.page import REPORT_FILE


class StudyObserver:
    """How the terminal and Prefect's UI follow a study. Calls may come from several threads."""

    def follow(self, run: RunDriver, promotes: bool) -> Observer:
        """`promotes` is true for a run that may change the champion that is served."""
        return Observer()

    def say(self, line: str) -> None:
        pass

    def reported(self, name: str, page: Page, report: Path) -> None:
        pass


class Study(Driver):
    def __init__(self, plan: Plan, launcher: Launcher, observers: Sequence[StudyObserver]) -> None:
        super().__init__(plan)
        self.observers = list(observers)
        self.page: Page | None = None
        self._launcher = launcher

    def execute(self, body: Callable[[Self], object], /) -> None:
        with warm_torchrun():
            body(self)

    def conclusion(self) -> str:
        return " ".join(callout.headline for callout in self.page.callouts) if self.page else ""

    def _say(self, line: str) -> None:
        for observer in self.observers:
            observer.say(redact(line))

    def _followed(self, run: RunDriver, label: str, promotes: bool = False) -> RunDriver:
        run.label, run.in_flow_run = label, self.in_flow_run
        run.journal.observers += [observer.follow(run, promotes) for observer in self.observers]
        return run

    def _keep_report(self, kind: str, question: object, page: Page, files: Mapping[str, bytes] | None = None) -> Path:
        self.page = page
        report = Archive(self.plan.store.storage, self.config.name).keep(kind, question, page, files) / REPORT_FILE
        for observer in self.observers:
            observer.reported(f"{self.config.name}-{kind}", page, report)
        return report
