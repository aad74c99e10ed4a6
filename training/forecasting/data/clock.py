"""How a symbol's local clock stands to UTC."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from stagetune.training.forecasting.data.times import Times
from stagetune.training.forecasting.data.zones import converted


@dataclass(frozen=True)
class Clock:
    """A named zone, or else the offsets that the file wrote, in microseconds."""

    zone: str | None = None
    offsets: tuple[int, ...] = ()

    changes: tuple[int, ...] = ()
    """The local time of the first bar with each offset but the first."""

    @staticmethod
    @cache  # pandas copies a frame's attrs at every step, and each object once
    def of(zone: int | str) -> "Clock":
        return Clock(zone) if isinstance(zone, str) else Clock(offsets=(zone,))

    @classmethod
    def following(cls, times: NDArray[np.int64], offsets: NDArray[np.float64]) -> "Clock | None":
        """From each bar's offset, which is NaN where it is unknown."""
        if not len(known := np.flatnonzero(~np.isnan(offsets))):
            return None
        starts = known[np.diff(offsets[known], prepend=np.inf) != 0]
        return cls(None, tuple(map(int, offsets[starts])), tuple(times[starts[1:]].tolist()))

    def to_utc(self, times: Times) -> Times:
        micros = _micros(times)
        if self.zone:
            return converted(micros, self.zone, "UTC").view("M8[us]")
        return _shifted(micros, np.array(self.changes, np.int64), -np.array(self.offsets))

    def from_utc(self, instants: Times) -> Times:
        micros = _micros(instants)
        if self.zone:
            return converted(micros, 0, self.zone).view("M8[us]")
        offsets = np.array(self.offsets)
        return _shifted(micros, np.array(self.changes, np.int64) - offsets[1:], offsets)


def _micros(times: Times) -> NDArray[np.int64]:
    return np.array(times, "M8[us]").view(np.int64)


def _shifted(micros: NDArray[np.int64], changes: NDArray[np.int64], shifts: NDArray[np.int64]) -> Times:
    moved: NDArray[np.int64] = micros + shifts[np.searchsorted(changes, micros, "right")]
    return moved.view("M8[us]")
