"""What each run used: names/<name>/runs/<time>-<id>.json. It explains the next rerun and guards against collection."""

import time
import uuid
from typing import Literal

from pydantic import BaseModel, Field

from stagetune.training.pipeline.outcome import Outcome
from stagetune.training.store import migration
from stagetune.training.store.artifacts import Ref
from stagetune.training.store.records import encode, try_record
from stagetune.training.store.storage import Storage

Kind = Literal["run", "tick", "sweep", "replay"]
LIVE_KINDS = ("run", "tick")
"""They keep a model and its forecasts up to date: the data is refreshed for them, and the pages show the latest."""


class RunRecord(BaseModel):
    id: str = Field(default_factory=lambda: f"{time.time_ns() // 1000:017d}-{uuid.uuid4().hex[:6]}")
    started: float = Field(default_factory=time.time)
    finished: bool = False

    stopped: float | None = None
    """When an unfinished run ended. If it could not say so itself, the collector does."""

    keys: list[str] = []
    """Every key that the run has looked up or worked on. Each is written here before it is used."""

    stages: dict[str, Ref] = {}

    told: list[str] = []
    """The harmless findings that hold for it, which the next run does not repeat."""

    # The rest is only shown to people.
    outline: list[str] = []
    outcomes: dict[str, Outcome] = {}
    running: str | None = None
    warnings: list[str] = []
    error: str | None = None
    summary: str | None = None  # of a tick

    @property
    def lease(self) -> str:
        return f"run-{self.id}"


class Runs:
    def __init__(self, storage: Storage, name: str, kind: Kind = "run") -> None:
        self._storage = storage
        self._folder = f"names/{name}/{kind}s"

    def newest_first(self) -> list[RunRecord]:
        names = reversed(self._storage.children(self._folder))
        paths = (f"{self._folder}/{name}" for name in names)
        return list(filter(None, (try_record(self._storage, path, RunRecord, migration.run_record) for path in paths)))

    def save(self, record: RunRecord) -> None:
        self._storage.write(f"{self._folder}/{record.id}.json", encode(record))

    def note(self, record: RunRecord) -> None:
        """For one that used nothing in the store: a tick, or a run that failed at once. Only the newest is kept."""
        earlier = [other for other in self.newest_first() if not other.keys]
        self.save(record)
        for other in earlier:
            self.delete(other)

    def delete(self, record: RunRecord) -> None:
        self._storage.delete(f"{self._folder}/{record.id}.json")
