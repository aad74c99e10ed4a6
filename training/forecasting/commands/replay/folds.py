"""What a replay keeps: a name of its own, with a registry and names/<that name>/folds/000001.{json,parquet} and on.

A fold's record is written last, and outlives its artifacts. So old models can be pruned, and new bars rerun no fold.
Each fold's champion is kept, so that a correction can start from there.
"""

import hashlib
import io
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, Self

import pandas as pd
from pydantic import BaseModel

from stagetune.training.base.hashing import digest_json
from stagetune.training.forecasting.commands.replay.timeline import FoldDates
from stagetune.training.pipeline.outcome import Outcome, RunResult
from stagetune.training.pipeline.stage import REFIT
from stagetune.training.registry.registry import Registry, State
from stagetune.training.store.artifacts import Ref
from stagetune.training.store.records import DamagedError, encode, try_record
from stagetune.training.store.store import Store

_INTERNAL = {"stand_in", "trained_on", "forecast_on", "events", "models", "table_digest"}


def replay_name(name: str) -> str:
    """The digest keeps it apart from any name that a person would choose."""
    return f"{name[:80]} (replay {digest_json(name)[:8]})"


def is_replay_name(name: str) -> bool:
    return bool(re.search(r" \(replay [0-9a-f]{8}\)$", name))


class Fold(BaseModel):
    number: int
    until: str
    promoted: bool
    version: int | None
    champion: int
    stand_in: int | None = None
    trained_until: str | None
    verdict: list[str]
    warnings: list[str]
    stages: list[Outcome]

    trained_on: str
    """A digest of the policy, of the dates so far, and of the bars up to `until`."""

    events: int
    """How long the registry's log was afterwards."""

    models: list[Ref]
    """The champion, and last the model that was served."""

    forecast: Outcome | None = None
    forecast_on: str = ""
    table_digest: str = ""

    @classmethod
    def of(cls, dates: FoldDates, run: RunResult, state: State, trained_on: str) -> Self:
        champion, served = state.champion, state.served
        assert champion is not None and served is not None
        refitted = state.refitted.get(served.number)
        return cls(
            **run.model_dump(include={"promoted", "version", "trained_until", "verdict", "warnings", "stages"}),
            number=dates.number,
            until=dates.until,
            champion=champion.number,
            stand_in=state.stand_in,
            trained_on=trained_on,
            events=state.events,
            models=[champion.model, refitted.model if refitted and refitted.model else served.model],
        )

    @property
    def served(self) -> Ref:
        return self.models[-1]

    @property
    def needed(self) -> list[Ref]:
        """The models that are kept for as long as the fold is. Its own refit is large, and can be made again."""
        refits = {outcome.key for outcome in self.stages if outcome.name == REFIT}
        return [model for model in dict.fromkeys(self.models) if model.key not in refits]

    @property
    def decision(self) -> str:
        return f"version {self.version} promoted" if self.promoted else f"version {self.champion} stays"

    def mark_cached(self) -> None:
        for outcome in filter(None, [*self.stages, self.forecast]):
            if outcome.status != "skipped":
                outcome.status, outcome.reason, outcome.seconds = "cached", "an earlier replay did this fold", 0

    def document(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude=_INTERNAL)


class Folds:
    def __init__(self, store: Store, name: str) -> None:
        self._store, self._storage = store, store.storage
        self._name = name
        self._folder = f"names/{name}/folds"
        self.lease = f"replay-{digest_json(name)[:12]}"

    def reusable(self, wanted: Iterable[tuple[str, str]], count: int) -> list[Fold]:
        """The first folds, as far as they are the `count` that are `wanted`: each its (trained_on, forecast_on).

        Those that need their forecasts again have no `forecast`.
        """
        kept: list[Fold] = []
        for number, (trained_on, forecast_on) in enumerate(wanted, 1):
            fold = try_record(self._storage, self._path(number, "json"), Fold)
            if fold is None or fold.trained_on != trained_on:
                break
            fold.mark_cached()
            if fold.forecast_on != forecast_on or not self._has_table(fold):
                fold.forecast = None
                if not self._can_go_on_from(fold):
                    break
            kept.append(fold)
        while 0 < len(kept) < count and not self._can_go_on_from(kept[-1]):
            kept.pop()
        return kept

    def is_whole(self, model: Ref) -> bool:
        with suppress(DamagedError):
            self._store.artifacts.folder(model)
            return True
        return False

    def rewind(self, kept: Sequence[Fold]) -> None:
        """Forgets all that came after these folds, so that no model of a later date can be met."""
        self._delete_after(len(kept), self._folder)
        self._delete_after(kept[-1].events if kept else 0, f"names/{self._name}/events")  # no real log is ever cut

    def save(self, fold: Fold, table: bytes | None = None) -> None:
        if table is not None:
            fold.table_digest = hashlib.sha256(table).hexdigest()
            self._storage.write(self._path(fold.number, "parquet"), table)
        self._storage.write(self._path(fold.number, "json"), encode(fold))

    def forecasts(self, folds: Sequence[Fold]) -> pd.DataFrame:
        """`predict`'s columns, and `fold`: the date of the retraining that each row followed."""
        tables = [
            pd.read_parquet(io.BytesIO(self._table(fold))).assign(
                version=fold.stand_in or fold.champion, fold=fold.until
            )
            for fold in folds
        ]
        return pd.concat([table for table in tables if len(table)], ignore_index=True)

    def _table(self, fold: Fold) -> bytes:
        return self._storage.read(self._path(fold.number, "parquet"))

    def _has_table(self, fold: Fold) -> bool:
        with suppress(FileNotFoundError):
            return hashlib.sha256(self._table(fold)).hexdigest() == fold.table_digest
        return False

    def _can_go_on_from(self, fold: Fold) -> bool:
        with suppress(DamagedError):
            is_logged = Registry(self._storage, self._name).state().events >= fold.events
            return is_logged and all(map(self.is_whole, fold.needed))
        return False

    def _delete_after(self, last: int, folder: str) -> None:
        """Newest first, so that a kill leaves no gap."""
        for name in reversed(self._storage.children(folder)):
            if (number := name.partition(".")[0]).isdigit() and int(number) > last:
                self._storage.delete(f"{folder}/{name}")

    def _path(self, number: int, suffix: str) -> str:
        return f"{self._folder}/{number:06d}.{suffix}"
