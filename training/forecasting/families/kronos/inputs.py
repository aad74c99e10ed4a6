"""Bars as Kronos sees them: normalised by their lookback, beside their calendar."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from stagetune.training.engine.world import to_device
from stagetune.training.forecasting.data.series import Floats
from stagetune.training.forecasting.data.times import Times
from stagetune.training.forecasting.data.windows import WindowBatch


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
class Inputs:
    bars: Tensor
    calendar: Tensor
    lookback: int


def normalised(windows: WindowBatch, device: torch.device) -> Inputs:
    bars = Scale.of(windows.values[:, : windows.lookback]).apply(windows.values, windows.clip)
    return Inputs(to_device(bars, device), to_device(calendar_features(windows.times), device), windows.lookback)
