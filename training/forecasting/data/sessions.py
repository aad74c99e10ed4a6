"""An exchange's trading days and hours, on its own clock, and the stamps that bars have in them."""

from functools import cache
from itertools import product
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stagetune.training.forecasting.data.times import Times
from stagetune.training.forecasting.data.timetable import is_intraday, usual_step

Stamp = Literal["start", "start, and the close", "end", "full end"]
_STAMPS: tuple[Stamp, ...] = ("start", "end", "start, and the close", "full end")
_NO_TIME = np.timedelta64(0, "us")


class Grid(NamedTuple):
    """How a vendor cuts sessions into bars."""

    step: np.timedelta64

    stamp: Stamp
    """A session's last bar may be short. Its `end` is the close, and its `full end` a whole step after its start."""

    anchor: np.datetime64 | None
    """A time on the grid, or None if it starts anew at each open."""

    rests: bool
    """At lunch."""


def days_of(times: Times) -> Times:
    return times.astype("datetime64[D]")


class Sessions:
    def __init__(self, kind: Any, first_year: int, last_year: int) -> None:
        start, end = pd.Timestamp(first_year, 1, 1), pd.Timestamp(last_year, 12, 31)
        end = max(end, (kind.bound_min() or start) + pd.Timedelta(days=364))
        end = min(end, kind.bound_max() or end)
        start = min(start, pd.Timestamp(end.year, 1, 1))
        start = max(start, kind.bound_min() or start)
        calendar = kind(start=start, end=end)
        self._span = np.array([start.date(), end.date()], "datetime64[D]")
        self.days = days_of(calendar.sessions.to_numpy())
        self.half_days = days_of(calendar.early_closes.to_numpy())
        self._opens, self._closes, self._lunches, self._afternoons = (
            ends.dt.tz_convert(calendar.tz).dt.tz_localize(None).to_numpy("datetime64[us]")
            for ends in (calendar.opens, calendar.closes, calendar.break_starts, calendar.break_ends)
        )

    def is_unknown(self, times: Times) -> NDArray[np.bool_]:
        outside: NDArray[np.bool_] = (days_of(times) < self._span[0]) | (days_of(times) > self._span[1])
        return outside

    @property
    def closed_days(self) -> Times:
        return np.setdiff1d(np.arange(*self._span), self.days)

    def has_day(self, times: Times) -> NDArray[np.bool_]:
        return np.isin(days_of(times), self.days)

    def holds(self, times: Times, step: np.timedelta64, at_close: bool = True) -> NDArray[np.bool_]:
        """Whether each bar overlaps a session. An hour stamped 09:00 does, if trading starts at 09:30."""
        session = np.searchsorted(self._closes, times, "left" if at_close else "right")
        opens = self._opens[session.clip(max=len(self._opens) - 1)]
        overlaps: NDArray[np.bool_] = (session < len(self._opens)) & (times + step > opens)
        return overlaps

    def marks_ends(self, times: Times) -> bool:
        """Whether there are bars at the close itself."""
        return bool(np.isin(times, self._closes).any())

    def fit(self, times: Times) -> float:
        """How likely these are on the exchange's clock: on its days, and in its hours or always at midnight."""
        if is_intraday(times):
            inside = self.holds(times, usual_step(times))
            return float((inside | self.has_day(times)).mean() + inside.mean())  # a session may open the day before
        clocks = times - days_of(times)
        is_round = (clocks == _NO_TIME) | np.isin(times, self._closes) | np.isin(times, self._opens)
        return float(self.has_day(times).mean() + (clocks == clocks[-1]).mean() + is_round.mean() / 100)

    def grid_of(self, times: Times) -> Grid | None:
        """The one that best explains these bars of under a day, if it explains half."""
        step = usual_step(times)

        def agreement(grid: Grid) -> float:
            slots = self.slots(grid, times[0], times[-1])
            shared = len(np.intersect1d(slots, times, assume_unique=True))
            return shared / (len(slots) + len(times) - shared)

        anchors = (None, times[np.argmax(np.diff(times) == step)])
        best = max((Grid(step, *rest) for rest in product(_STAMPS, anchors, (True, False))), key=agreement)
        return best if agreement(best) >= 0.5 else None

    def slots(self, grid: Grid, first: np.datetime64, last: np.datetime64) -> Times:
        """Every stamp from `first` to `last`."""
        near = (self._closes + grid.step >= first) & (self._opens - grid.step <= last)
        rests = near & ~np.isnat(self._lunches) & grid.rests
        opens = np.sort(np.concatenate([self._opens[near], self._afternoons[rests]]))
        closes = np.sort(np.concatenate([self._closes[near], self._lunches[rests]]))
        if grid.anchor is not None:
            opens += grid.step // 15  # an open at 09:59 starts no hour at 09:00
            opens -= (opens - grid.anchor) % grid.step
        counts = -((opens - closes) // grid.step)
        numbers = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        stamps = np.repeat(opens, counts) + grid.step * (numbers + (grid.stamp in ("end", "full end")))
        if grid.stamp == "end":
            stamps = np.minimum(stamps, np.repeat(closes, counts))
        stamps = np.union1d(stamps, self._closes[near & (grid.stamp == "start, and the close")])
        slots: Times = stamps[(first <= stamps) & (stamps <= last)]
        return slots


sessions_of = cache(Sessions)
