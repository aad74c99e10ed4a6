"""One symbol's bars."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray

from stagetune.training.forecasting.data.clock import Clock
from stagetune.training.forecasting.data.columns import Columns
from stagetune.training.forecasting.data.jumps import Breaks, Jumps, find_breaks
from stagetune.training.forecasting.data.spacing import measure
from stagetune.training.forecasting.data.times import Times, is_in_utc, stamp

Floats = NDArray[np.float64]
Rows = NDArray[np.int64]

COLUMNS = ("open", "high", "low", "close", "volume", "amount")
OPEN, HIGH, LOW, CLOSE, VOLUME, AMOUNT = range(len(COLUMNS))
PRICES = slice(OPEN, CLOSE + 1)


@dataclass(frozen=True, eq=False)
class Series:
    symbol: str

    times: Times
    """On the local clock. They rise strictly."""

    values: Floats
    """[bar, column]. All are finite; prices may be zero or less."""

    clock: Clock | None = None
    """Where its files or `data.timezone` say."""

    jumps_are: Jumps = "ask"

    covariates: Columns = field(default_factory=dict)
    """By name. They go by time, so a part of the series has them whole."""

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, rows: slice) -> Self:
        return type(self)(self.symbol, self.times[rows], self.values[rows], self.clock, self.jumps_are, self.covariates)

    @property
    def open(self) -> Floats:
        return self.values[:, OPEN]

    @property
    def high(self) -> Floats:
        return self.values[:, HIGH]

    @property
    def low(self) -> Floats:
        return self.values[:, LOW]

    @property
    def close(self) -> Floats:
        return self.values[:, CLOSE]

    @property
    def volume(self) -> Floats:
        return self.values[:, VOLUME]

    @property
    def instants(self) -> Times:
        """The times in UTC, or as they are written if they have no zone."""
        return self.clock.to_utc(self.times) if self.clock else self.times

    @property
    def end(self) -> datetime:
        last: datetime = self.times[-1].item()
        return last

    @cached_property
    def bar_size(self) -> int | None:
        """In microseconds. None with too few bars to tell."""
        return measure(self.times.view(np.int64)).size

    @cached_property
    def breaks(self) -> Breaks:
        return find_breaks(self.values, self.jumps_are)

    def rows_at(self, times: Times) -> Rows:
        """-1 where there is no bar."""
        return places_in(self.times, times)

    def closes_at(self, rows: Rows) -> Floats:
        """NaN at rows outside the series, such as -1."""
        return np.where((rows >= 0) & (rows < len(self)), self.close[rows.clip(0, len(self) - 1)], np.nan)

    def times_like(self, moment: datetime | np.datetime64 | None) -> Times:
        """The times on that moment's clock."""
        return self.instants if is_in_utc(moment) else self.times

    def count_before(self, time: datetime) -> int:
        return int(np.searchsorted(self.times_like(time), stamp(time)))

    def count_until(self, time: datetime | np.datetime64) -> int:
        """How many bars there are up to and at that time."""
        return int(np.searchsorted(self.times_like(time), stamp(time), "right"))

    def unbroken(self) -> list[Self]:
        """Cut at each unexplained jump. It may be a split or a crash, so nothing learns or is scored across one."""
        return [self[first:end] for first, end in pairwise([0, *self.breaks.jumps.tolist(), len(self)])]

    def spliced(self, end: int | None = None) -> Self:
        """The bars before row `end`, on the scale of the last of them, with the unexplained jumps taken out.

        That is right for a split. Of a real jump it loses one move, where a history cut short would lose them all.
        """
        known = self if end is None else self[:end]
        if not len(jumps := self.breaks.jumps[self.breaks.jumps < len(known)]):
            return known
        steps = np.ones(len(known))
        steps[jumps - 1] = self.open[jumps] / self.close[jumps - 1]
        factors, values = np.cumprod(steps[::-1])[::-1], np.array(known.values)
        values[:, PRICES] *= factors[:, None]
        values[:, VOLUME] /= factors
        return replace(known, values=values)

    def without_bad_prints(self) -> Self:
        """Each is made flat at the close before. One would widen a baseline for months, and any forecast beat it."""
        jumps, bad_prints = self.breaks
        if not len(bad_prints):
            return self
        values = np.array(self.values)
        for row in bad_prints:
            values[row, PRICES] = values[row if row == 0 or row in jumps else row - 1, CLOSE]
        mended = replace(self, values=values)
        vars(mended)["breaks"] = Breaks(jumps, bad_prints[:0])  # mending must not make or hide a jump
        return mended


def places_in(times: Times | Rows, wanted: Times | Rows) -> Rows:
    """Among sorted times. -1 for those that are not there."""
    if not len(times):
        return np.full(wanted.shape, -1)
    places = np.searchsorted(times, wanted).clip(max=len(times) - 1)
    return np.where(times[places] == wanted, places, -1)
