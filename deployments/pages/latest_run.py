"""A name's current or latest run, from the record that it keeps in the store."""

from dataclasses import dataclass
from typing import Literal

from stagetune.tasks.runtime.progress import duration
from stagetune.training.pipeline.outcome import EVERY_TIME, INTERRUPTED
from stagetune.training.pipeline.runs import RunRecord, Runs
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


def latest_run(store: Store, name: str) -> LatestRun | None:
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
