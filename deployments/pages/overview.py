"""What the store says of one config, as of now."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from stagetune.tasks.runtime.progress import duration
from stagetune.training.base.errors import InputError
from stagetune.training.pipeline.loading import load_config
from stagetune.training.pipeline.outcome import EVERY_TIME, INTERRUPTED
from stagetune.training.pipeline.panel import Table
from stagetune.training.pipeline.runs import RunRecord, Runs
from stagetune.training.pipeline.scores import SCORES_FILE, Scores
from stagetune.training.pipeline.stage import VALIDATE, VALIDATE_INITIAL
from stagetune.training.recipes import RECIPES
from stagetune.training.registry.locate import reports_of
from stagetune.training.registry.registry import Registry
from stagetune.training.report.archive import Archive, Entry
from stagetune.training.report.page import REPORT_FILE
from stagetune.training.report.versions import deciding_metric, live_sentence, version_rows
from stagetune.training.store.artifacts import Manifest
from stagetune.training.store.records import DamagedError
from stagetune.training.store.store import Store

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

    @property
    def table(self) -> Table:
        rows = [
            [row.name, row.status, row.took, row.summary, "; ".join(row.changes) or row.reason] for row in self.stages
        ]
        return Table(["Stage", "Status", "Took", "Result", "Why it ran"], rows)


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
        self.store = store = Store(self.config.runtime)
        self.state = Registry(store.storage, name).state()
        self.live_sentence = live_sentence(self.state)
        self.metric = deciding_metric(self.recipe, self.state)[1]
        self.rows = version_rows(self.recipe, self.state)
        self.live = next((row for row in self.rows if row.version is self.state.served), None)

    @cached_property
    def run(self) -> LatestRun | None:
        return latest_run(self.store, self.name)

    @cached_property
    def tick(self) -> RunRecord | None:
        return next(iter(Runs(self.store.storage, self.name, "tick").newest_first()), None)

    @cached_property
    def reports(self) -> dict[int, Manifest]:
        return {n: found[0] for n, found in reports_of(self.store.artifacts, self.name, self.state).items() if found}

    @cached_property
    def archive(self) -> dict[str, Entry]:
        entries = Archive(self.store.storage, self.name).newest_first()
        return {entry.folder.rpartition("/")[2]: entry for entry in entries}

    @property
    def archive_table(self) -> Table:
        rows = [[it.created, it.kind, it.title, it.headline, "; ".join(it.about)] for it in self.archive.values()]
        return Table(["Written", "Kind", "Title", "Finding", "About"], rows)

    @cached_property
    def scores(self) -> Scores | None:
        """The live version's, unless they are void or lost."""
        if not self.live or self.live.version.tested_on_seen:
            return None
        stages, artifacts = self.live.version.stages, self.store.artifacts
        with suppress(DamagedError, KeyError, ValueError):
            manifest = artifacts.find(stages.get(VALIDATE) or stages[VALIDATE_INITIAL])
            return Scores.model_validate_json(artifacts.peek(manifest, SCORES_FILE))
        return None

    def standing_of(self, number: int) -> str:
        """Of the version that made a forecast."""
        if (version := self.state.versions.get(number)) is not None and version is self.state.served:
            return "live"
        return "rolled back" if version and version.identity in self.state.rolled_back else "not live"

    def version_report(self, number: int) -> tuple[str, str] | None:
        """The page, and when it was written."""
        if (manifest := self.reports.get(number)) is None:
            return None
        return self.store.artifacts.peek(manifest, REPORT_FILE).decode(), manifest.created

    def other_report(self, label: str) -> tuple[str, str] | None:
        if entry := self.archive.get(label):
            with suppress(FileNotFoundError):
                return self.store.storage.read(f"{entry.folder}/{REPORT_FILE}").decode(errors="replace"), entry.created
        return None

    def linked_file(self, label: str, file: str) -> bytes | None:
        if (entry := self.archive.get(label)) and file in entry.files:
            with suppress(FileNotFoundError):
                return self.store.storage.read(f"{entry.folder}/{file}")
        return None
