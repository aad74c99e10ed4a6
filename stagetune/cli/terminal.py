"""Runs, sweeps and replays in a terminal: a line for each stage, a progress bar, and a summary."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn
from rich.text import Text

from stagetune.cli.common import command_line, print_table, printable
from stagetune.tasks.runtime.driver import RunDriver, StudyObserver
from stagetune.tasks.runtime.journal import Observer
from stagetune.tasks.runtime.progress import Narrator, duration, step_details
from stagetune.training.pipeline.job import Event
from stagetune.training.pipeline.outcome import EVERY_TIME, INTERRUPTED, Outcome, RunResult
from stagetune.training.pipeline.plan import Plan
from stagetune.training.pipeline.recipe import Recipe
from stagetune.training.pipeline.stage import PRUNE, REPORT
from stagetune.training.report.layout import Page
from stagetune.training.report.standings import comparison_table, ladder_panels

_STYLES = {"ran": "green", "cached": "cyan", "skipped": "dim", "failed": "red", "pending": "yellow"}
_NAME_WIDTH = 19
_PLAIN_PROGRESS_SECONDS = 15


def stage_line(outcome: Outcome) -> Text:
    line = Text.assemble(f"  {outcome.name:<{_NAME_WIDTH}}", (f"{outcome.status:<8}", _STYLES[outcome.status]))
    if outcome.status == "failed":  # the error follows in full
        return line.append(INTERRUPTED, "dim") if outcome.reason == INTERRUPTED else line
    if outcome.status != "ran":
        return line.append(printable(outcome.reason), "dim")
    line.append(f"{duration(outcome.seconds):>7}  {printable(outcome.summary or '')}")
    return (
        line
        if outcome.reason in (EVERY_TIME, "not done before")
        else line.append(f"  ({printable(outcome.reason)})", "dim")
    )


class TerminalObserver(Observer):
    def __init__(self, screen: Console) -> None:
        self._screen = screen
        self._narrator = Narrator(_PLAIN_PROGRESS_SECONDS)
        self._bar: Progress | None = None

    def run_started(self, plan: Plan, parent: int | None) -> None:
        continuing = f", continuing from version {parent}" if parent else ""
        self._screen.print(Text.assemble((plan.config.name, "bold"), f" ({plan.recipe.name}{continuing})"))

    def stage_started(self, stage: str, work: str, reason: str) -> None:
        self._close_bar()
        if self._screen.is_terminal:
            text = TextColumn("{task.fields[details]}", markup=False)
            columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), BarColumn(16), text)
            self._bar = Progress(*columns, console=self._screen, transient=True, refresh_per_second=4)
            self._bar.add_task(f"{stage:<{_NAME_WIDTH - 1}}", total=None, details="")
            self._bar.start()

    def event(self, stage: str, event: Event) -> None:
        kind = event["kind"]
        if self._bar and kind == "step":
            details = f"{event['step']}/{event['total']}  {step_details(event)}"
            self._bar.update(self._bar.task_ids[0], completed=event["step"], total=event["total"], details=details)
        elif self._bar and kind == "progress":
            details = printable(event["label"])
            self._bar.update(self._bar.task_ids[0], completed=event["done"], total=event["total"], details=details)
        elif kind not in ("warning", "validation", "progress") and (line := self._narrator.line(event)):
            self._screen.print(f"    {stage}: {printable(line)}", style="dim")

    def stage_finished(self, outcome: Outcome) -> None:
        self._close_bar()
        self._screen.print(stage_line(outcome))

    def run_finished(self, result: RunResult) -> None:
        self._close_bar()

    def _close_bar(self) -> None:
        if self._bar:
            self._bar.stop()
            self._bar = None


def short_path(path: str) -> str:
    return os.path.relpath(path) if Path(path).is_relative_to(Path.cwd()) else path


def print_summary(
    screen: Console, recipe: Recipe[Any], result: RunResult, config: str, overrides: Sequence[str]
) -> None:
    screen.print()
    print_table(screen, comparison_table(recipe, result.metrics, result.version, result.rival))
    screen.print()
    for table in filter(None, (panel.table for panel in ladder_panels(result.ladder))):
        print_table(screen, table)
        screen.print()
    for sentence in result.verdict:
        screen.print(printable(sentence))
    for warning in result.warnings:
        screen.print(f"Warning: {printable(warning)}", style="yellow")

    # Only these overrides decide which registry the next command looks in.
    kept = [word for word in overrides if word.startswith(("name=", "runtime.store=")) and "@" not in word]
    lines = {"Report": short_path(result.report or ""), "Model": short_path(result.model or "")}
    if result.champion is not None:
        lines["Next"] = command_line("predict", config, "INPUT", *kept)
    if result.champion != result.version:
        lines["Overrule"] = command_line("models", "promote", config, str(result.version), *kept)
    screen.print()
    for label, value in lines.items():
        screen.print(Text.assemble((f"{label:<9}", "bold"), printable(value)))


class TerminalStudy(StudyObserver):
    """Shows only the stages that do work."""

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
