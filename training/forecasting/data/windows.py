"""Batches of windows, gathered from the cached bars."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch

from stagetune.training.engine.buckets import Bucket
from stagetune.training.engine.randomness import Ids
from stagetune.training.forecasting.data.bars import CachedBars
from stagetune.training.forecasting.data.histories import Histories, evenly
from stagetune.training.forecasting.data.index import WindowIndex, index_file
from stagetune.training.forecasting.data.series import Floats
from stagetune.training.forecasting.data.times import Times
from stagetune.training.pipeline.scores import SplitName

HELD_OUT_WINDOWS = 512
_MOST_CELLS = 10_000_000  # origins times steps


@dataclass(frozen=True)
class WindowBatch:
    values: Floats
    """[window, position, column], as in the price files."""

    times: Times
    lookback: int
    clip: float


class Windows:
    """One split's windows, by bucket and id. With `limit`, only about that many, evenly spread."""

    def __init__(self, bars: CachedBars, folder: Path, split: SplitName, limit: int | None = None) -> None:
        self._bars = bars
        self._index = index = WindowIndex.read(folder)
        self._indexes: dict[str, tuple[Ids, Ids]] = {}
        self.buckets: list[Bucket] = []
        for lookback in index.lookbacks:
            starts, counts = np.load(index_file(folder, split, lookback)).T
            if total := int(counts.sum()):
                size = min(total, -(-limit // len(index.lookbacks))) if limit else total
                self.buckets.append(Bucket(f"lookback-{lookback}", size, lookback + index.horizon + 1))
                self._indexes[self.buckets[-1].name] = starts, np.concatenate([[0], counts.cumsum()])

    def rows(self, bucket: Bucket, ids: Ids) -> Ids:
        """[window, position]: rows of the cached bars."""
        rows: Ids = self._firsts(bucket, ids)[:, None] + np.arange(bucket.length)
        return rows

    def _firsts(self, bucket: Bucket, ids: Ids) -> Ids:
        starts, before = self._indexes[bucket.name]
        numbers = ids if bucket.size == before[-1] else ids * before[-1] // bucket.size
        symbols = np.searchsorted(before, numbers, side="right") - 1
        firsts: Ids = starts[symbols] + numbers - before[symbols]
        return firsts

    def histories(self) -> Histories:
        """The origins whose horizon ends a window of the shortest lookback. If there are very many, an even share."""
        bars, bucket, horizon = self._bars, self.buckets[0], self._index.horizon
        rows = self._firsts(bucket, evenly(bucket.size, _MOST_CELLS // horizon)) + bucket.length - 1 - horizon
        numbers, series = np.searchsorted(bars.offsets, rows, side="right") - 1, list(bars)
        future = bars.times[rows[:, None] + np.arange(1, horizon + 1)]
        return Histories([series[number] for number in numbers], rows - bars.offsets[numbers], future)

    def gather(self, bucket: Bucket, ids: Ids) -> WindowBatch:
        rows = self.rows(bucket, ids)
        values = np.asarray(self._bars.values[rows], dtype=np.float64)
        return WindowBatch(values, self._bars.times[rows], bucket.length - self._index.horizon - 1, self._index.clip)


@dataclass(frozen=True)
class TrainingData:
    train: Windows
    held_out: Windows
    device: torch.device

    horizon_only: bool = False
    """Whether the predictor's loss leaves out the lookback, in a family that would score it."""

    @classmethod
    def of(cls, bars: CachedBars, index: Path, device: torch.device, horizon_only: bool) -> Self:
        return cls(
            Windows(bars, index, "train"), Windows(bars, index, "validation", HELD_OUT_WINDOWS), device, horizon_only
        )
