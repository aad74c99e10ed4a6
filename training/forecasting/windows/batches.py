"""Windows of bars as the models see them."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from stagetune.training.engine.buckets import Bucket
from stagetune.training.engine.randomness import Ids
from stagetune.training.forecasting.bars.cache import Bars
from stagetune.training.forecasting.windows.index import Layout, index_file
from stagetune.training.forecasting.windows.splits import Times
from stagetune.training.pipeline.scores import SplitName

Floats = NDArray[np.float64]
HELD_OUT_WINDOWS = 512


@dataclass(frozen=True)
class Scale:
    """Each column's mean and spread over a lookback. Later bars have no part in it."""

    mean: Floats
    spread: Floats

    @classmethod
    def of(cls, lookback: Floats) -> "Scale":
        """From [batch, position, column]."""
        mean = lookback.mean(1, keepdims=True)
        # Upstream's fixed 1e-5 would swamp the moves of a coin that costs less than that.
        floor = np.where(mean == 0, 1e-5, np.minimum(1e-5, 1e-4 * np.abs(mean)))
        return cls(mean, lookback.std(1, keepdims=True) + floor)

    def apply(self, bars: Floats, clip: float) -> Tensor:
        return torch.from_numpy(((bars - self.mean) / self.spread).clip(-clip, clip).astype(np.float32))

    def undo(self, paths: Tensor) -> Floats:
        """From [batch, path, step, column]."""
        prices: Floats = paths.cpu().numpy() * self.spread[:, None] + self.mean[:, None]
        return prices


def calendar_features(times: Times) -> Tensor:
    """Minute, hour, weekday (Monday is 0), day and month, along a new last axis."""
    minutes, days, months = (times.astype(f"datetime64[{unit}]") for unit in "mDM")
    hour, minute = np.divmod((minutes - days).astype(np.int64), 60)
    weekday = (days.astype(np.int64) + 3) % 7
    day, month = (days - months).astype(np.int64) + 1, months.astype(np.int64) % 12 + 1
    return torch.from_numpy(np.stack([minute, hour, weekday, day, month], -1))


@dataclass(frozen=True)
class WindowBatch:
    bars: Tensor
    calendar: Tensor
    lookback: int


class Windows:
    """One split's windows, by bucket and id. With `limit`, only about that many, evenly spread."""

    def __init__(self, bars: Bars, folder: Path, split: SplitName, limit: int | None = None) -> None:
        self._bars = bars
        self._layout = layout = Layout.read(folder)
        self._indexes: dict[str, tuple[Ids, Ids]] = {}
        self.buckets: list[Bucket] = []
        for lookback in layout.lookbacks:
            starts, counts = np.load(index_file(folder, split, lookback)).T
            if total := int(counts.sum()):
                size = min(total, -(-limit // len(layout.lookbacks))) if limit else total
                self.buckets.append(Bucket(f"lookback-{lookback}", size, lookback + layout.horizon + 1))
                self._indexes[self.buckets[-1].name] = starts, np.concatenate([[0], counts.cumsum()])

    def rows(self, bucket: Bucket, ids: Ids) -> Ids:
        """[window, position]: rows of the cached bars."""
        starts, before = self._indexes[bucket.name]
        numbers = ids if bucket.size == before[-1] else ids * before[-1] // bucket.size
        symbols = np.searchsorted(before, numbers, side="right") - 1
        rows: Ids = (starts[symbols] + numbers - before[symbols])[:, None] + np.arange(bucket.length)
        return rows

    def gather(self, bucket: Bucket, ids: Ids, device: torch.device) -> WindowBatch:
        rows = self.rows(bucket, ids)
        bars = np.asarray(self._bars.values[rows], dtype=np.float64)
        lookback = bucket.length - self._layout.horizon - 1
        normalised = Scale.of(bars[:, :lookback]).apply(bars, self._layout.clip)
        return WindowBatch(normalised.to(device), calendar_features(self._bars.times[rows]).to(device), lookback)
