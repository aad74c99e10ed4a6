"""A sweep or a replay in a terminal: a line for each stage that does work, and the report's gist."""

from collections.abc import Mapping

from rich.console import Console
from rich.text import Text

from stagetune.cli.common import print_table, printable
from stagetune.cli.terminal import TerminalObserver, short_path, stage_line
from stagetune.tasks.runtime.driver import RunDriver
from stagetune.tasks.runtime.study import StudyObserver
from stagetune.training.pipeline.job import Event
from stagetune.training.pipeline.observer import Observer
from stagetune.training.pipeline.outcome import Outcome
from stagetune.training.pipeline.plan import Plan
from stagetune.training.pipeline.stage import PRUNE, REPORT
from stagetune.training.report.layout import Page


class TerminalStudy(StudyObserver):
    def __init__(self, screen: Console, side_by_side: bool = False) -> None:
        self._screen = screen
        self._side_by_side = side_by_side

    def follow(self, run: RunDriver, promotes: bool) -> Observer:
        return _Brief(self._screen, run.label, has_bar=not self._side_by_side)

    def say(self, line: str) -> None:
        self._screen.print(printable(line), style="bold")


class _Brief(TerminalObserver):
    def __init__(self, screen: Console, label: str, has_bar: bool) -> None:
        super().__init__(screen)
        self._label = label
        self._has_bar = has_bar

    def run_started(self, plan: Plan, parent: int | None) -> None:
        pass

    def stage_started(self, stage: str, work: str, reason: str) -> None:
        if self._has_bar:
            super().stage_started(stage, work, reason)

    def event(self, stage: str, event: Event) -> None:
        super().event(f"{self._label}, {stage}", event)

    def stage_finished(self, outcome: Outcome) -> None:
        self._close_bar()
        if outcome.status in ("ran", "failed") and outcome.name not in (REPORT, PRUNE):
            # Why a stage ran is told against the name's last run, which here is just another trial or fold.
            line = stage_line(
                outcome.model_copy(update={"reason": "not done before"} if outcome.status == "ran" else {})
            )
            self._screen.print(Text.assemble((f"  {self._label:<9}", "dim"), line))


def print_page(screen: Console, page: Page | None, places: Mapping[str, str]) -> None:
    """Its main tables, its verdicts and its warnings, and then where to look."""
    assert page is not None
    for panel in page.panels:
        if panel.table and panel.gist:
            screen.print(f"\n{panel.title}", style="bold")
            print_table(screen, panel.table)
    screen.print()
    for callout in page.callouts:
        screen.print(Text.assemble((printable(callout.headline), "bold"), " ", printable(callout.detail)))
    for warning in page.warnings:
        screen.print(f"Warning: {printable(warning)}", style="yellow")
    screen.print()
    for label, place in places.items():
        screen.print(Text.assemble((f"{label:<11}", "bold"), printable(short_path(place))))
