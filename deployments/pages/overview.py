"""What the store says of one config, as of now."""

import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from stagetune.tasks.runtime.progress import duration
from stagetune.training.base.errors import InputError, StagetuneError, explain
from stagetune.training.config.schema import Config
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.pipeline.loading import load_config
from stagetune.training.pipeline.outcome import EVERY_TIME, INTERRUPTED
from stagetune.training.pipeline.plan import Plan
from stagetune.training.pipeline.recipe import Recipe
from stagetune.training.pipeline.runs import RunRecord, Runs
from stagetune.training.recipes import RECIPES
from stagetune.training.registry.locate import reports_of
from stagetune.training.registry.registry import Registry
from stagetune.training.report.archive import Archive
from stagetune.training.report.page import REPORT_FILE
from stagetune.training.report.versions import deciding_metric, live_sentence, version_rows
from stagetune.training.store.ledger import Ledger
from stagetune.training.store.store import Store

if TYPE_CHECKING:
    from stagetune.training.forecasting.commands.live.latest import RecordedForecasts

Status = Literal["running", "completed", "failed", "stopped"]


@dataclass(frozen=True)
class StageRow:
    name: str
    status: str
    took: str = ""
    summary: str = ""
    reason: str = ""
    changes: tuple[str, ...] = ()


@dataclass(frozen=True)
class LatestRun:
    record: RunRecord
    status: Status
    stages: list[StageRow]


def latest_run(store: Store, name: str) -> LatestRun | None:
    """A name's current or latest run, from the record that it keeps in the store."""
    records, live = Runs(store.storage, name).newest_first(), store.leases.live()
    if not records:
        return None
    record = next((record for record in records if record.lease in live), records[0])
    status: Status = "stopped"
    if record.lease in live:
        status = "running"
    elif record.error and record.error != INTERRUPTED:
        status = "failed"
    elif record.finished or (record.stopped and record.outline and not record.error and not record.running):
        status = "completed"
    return LatestRun(record, status, [_row(record, stage, status == "running") for stage in record.outline])


def _row(record: RunRecord, name: str, is_live: bool) -> StageRow:
    outcome = record.outcomes.get(name)
    if outcome is None:
        return StageRow(name, "done" if name in record.stages else "to come" if is_live else "not reached")
    if outcome.reason == INTERRUPTED:
        return StageRow(name, "stopped", duration(outcome.seconds))
    status = outcome.status if name != record.running else "running" if is_live else "stopped"
    took = duration(outcome.seconds) if outcome.status == "ran" else ""
    reason = "" if outcome.reason == EVERY_TIME or outcome.status == "cached" else outcome.reason
    return StageRow(name, status, took, outcome.summary or "", reason, tuple(outcome.changes))


class Overview:
    def __init__(self, name: str, file: str) -> None:
        self.name, self.file = name, file
        self.recipe, self.config = load_config(RECIPES, file)
        if self.config.name != name:
            raise InputError(f"its name has become {self.config.name!r}", place=file, fix="restart `stagetune up`")
        self._store = store = Store(self.config.runtime)
        self.state = Registry(store.storage, name).state()
        self.live_sentence = live_sentence(self.state)
        self.metric = deciding_metric(self.recipe, self.state)[1]
        self.rows = version_rows(self.recipe, self.state)
        self.live = next((row for row in self.rows if row.version is self.state.served), None)
        self.run = latest_run(store, name)
        self.reports = {n: found[0] for n, found in reports_of(store.artifacts, name, self.state).items() if found}
        entries = Archive(store.storage, name).newest_first()
        self.archive = {entry.folder.rpartition("/")[2]: entry for entry in entries}

    def version_report(self, number: int) -> tuple[str, str] | None:
        """The page, and when it was written."""
        if (manifest := self.reports.get(number)) is None:
            return None
        return self._store.artifacts.peek(manifest, REPORT_FILE).decode(), manifest.created

    def other_report(self, label: str) -> tuple[str, str] | None:
        if entry := self.archive.get(label):
            with suppress(FileNotFoundError):
                return self._store.storage.read(f"{entry.folder}/{REPORT_FILE}").decode(errors="replace"), entry.created
        return None

    def linked_file(self, label: str, file: str) -> bytes | None:
        if (entry := self.archive.get(label)) and file in entry.files:
            with suppress(FileNotFoundError):
                return self._store.storage.read(f"{entry.folder}/{file}")
        return None


class Forecasts:
    """The forecasting part of a page, worked out again only when the ledger, the bars or the config have changed."""

    def __init__(self, cache: Path) -> None:
        self._cache = cache
        self._known: dict[str, tuple[object, RecordedForecasts]] = {}
        self._turn = threading.Lock()  # matplotlib's style is global

    def recorded(self, recipe: Recipe[Any], config: Config) -> "RecordedForecasts | None":
        """None for a recipe that makes no forecasts."""
        if not isinstance(config, ForecastConfig):
            return None
        from stagetune.training.forecasting.commands.live.latest import (  # brings pandas
            RecordedForecasts,
            recorded_forecasts,
        )

        runtime = config.runtime.model_copy(update={"cache": str(self._cache)})  # the default is inside the store
        with self._turn:
            plan = Plan(recipe, config.model_copy(update={"runtime": runtime}))
            ledger = Ledger(plan.store.storage, config.name)
            if not (entries := ledger.entries()):
                return RecordedForecasts(problems=ledger.problems)
            try:
                inputs = (entries, plan.data_digest, config)
                if config.name not in self._known or self._known[config.name][0] != inputs:
                    plan.commit()  # the store exists, so this only remembers the files' digests
                    self._known[config.name] = (inputs, recorded_forecasts(plan, config, ledger))
            except (StagetuneError, OSError) as error:  # a broken price file must not hide the rest of the page
                return RecordedForecasts(problems=[str(explain(error))])
            return self._known[config.name][1]
