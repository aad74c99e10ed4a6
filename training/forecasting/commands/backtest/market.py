"""The forecast symbols' prices on one line of sessions. A session is a trading day, or the time of an intraday bar."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stagetune.training.base.errors import InputError
from stagetune.training.engine.randomness import Ids
from stagetune.training.forecasting.data.bar_times import (
    bar_size,
    days_between_nights,
    is_intraday,
    sessions_among,
)
from stagetune.training.forecasting.data.jumps import SPLIT_JUMP, leaps, path_of
from stagetune.training.forecasting.data.series import Floats, Series, places_in
from stagetune.training.forecasting.data.spacing import describe
from stagetune.training.forecasting.data.splits import trading_calendar
from stagetune.training.forecasting.data.times import DAY, Times
from stagetune.training.forecasting.reading.rules.not_bars import Mask, idle_bars

_SMALLEST_LIMIT = 0.02  # of a day's move; some futures have 3%
_THIN = 0.005  # of bars that are flat at an ordinary price
_OUTSIDE = 0.02  # how far beyond its bar's range a price may lie
_LONGEST_CLOSURE = 12 * DAY  # the lunar new year, with two weekends


class Quotes(NamedTuple):
    """Which of one symbol's prices could have been traded at, and which can value a holding."""

    is_real: Mask
    """False for a halt that is written as a bar."""

    prices: Floats
    """[bar, open or close], NaN for a bad print."""

    locks: NDArray[np.int8]
    """1 where nobody sells, since the price is locked at its upper limit, and -1 where nobody buys."""


def quotes_of(values: Floats, days: Ids, bad_prints: Ids) -> Quotes:
    """`days` tell one day's bars from the next's, and `bad_prints` are the reader's, as rows of `values`."""
    prices = np.where(_strays(values, bad_prints), np.nan, path_of(values).reshape(-1, 2))
    highs, lows, closes, volumes = values.T[1:5]
    is_flat = highs == lows
    is_real = ~idle_bars(is_flat & (volumes == 0), closes) & ~_carried_forward(values)
    has_closes_alone = not is_real.any() or is_flat[is_real].mean() > 0.5  # as a fund has: a flat bar says nothing
    if has_closes_alone or not is_flat.any():
        return Quotes(is_real, prices, np.zeros(len(values), np.int8))
    if (volumes > 0).mean() > 0.5:
        is_real &= ~is_flat | (volumes > 0)
    return Quotes(is_real, prices, _locks(prices[:, 1], is_flat & is_real, days))


def _carried_forward(values: Floats) -> Mask:
    """Bars that repeat the close and the volume before them, as when gaps are filled from the last row."""
    is_same = np.diff(values[:, :5], axis=0, prepend=np.nan) == 0
    repeats: Mask = is_same[:, 3:].all(axis=1) & (is_same.all(axis=1) | (values[:, 1] == values[:, 2]))
    varies = is_same[~repeats, 4].mean() < 0.5 or is_same[:, :4].all(axis=1).mean() < 0.5
    return repeats if varies else np.zeros_like(repeats)


def _strays(values: Floats, bad_prints: Ids) -> Mask:
    """[bar, open or close]. The other price of a bad print still counts, if it is near the last good close."""
    prices, highs, lows = path_of(values).reshape(-1, 2), values[:, 1:2], values[:, 2:3]
    strays: Mask = (prices > highs + _OUTSIDE * np.abs(highs)) | (prices < lows - _OUTSIDE * np.abs(lows))
    if len(bad_prints):
        good = pd.Series(prices[:, 1]).drop(bad_prints).reindex(range(len(prices))).ffill().bfill().to_numpy()
        strays[bad_prints] |= leaps(good[bad_prints, None], prices[bad_prints], np.sqrt(SPLIT_JUMP))
    return strays | _placeholders(prices.ravel()).reshape(-1, 2)


def _placeholders(path: Floats) -> Mask:
    """A price at or below zero is real if it lasts beyond its bar. A zero that the price comes back from never is."""
    is_low = path <= 0
    comes_back = np.arange(len(path)) < np.flatnonzero(~is_low).max(initial=0)
    overnight = np.repeat(is_low[1:-1:2] & is_low[2::2], 2)
    lasts = np.concatenate([[False], overnight, [False]]).reshape(-1, 2).any(axis=1).repeat(2)
    placeholders: Mask = is_low & np.where(path == 0, comes_back | ~lasts, comes_back & ~lasts)
    return placeholders


def _locks(closes: Floats, is_flat: Mask, days: Ids) -> NDArray[np.int8]:
    """Flat bars at the day's high or low so far, a limit's move from the close of the day before."""
    known = pd.Series(closes).ffill()
    before = known.shift()[np.searchsorted(days, days)].to_numpy()
    moves, by_day = (known - before) / pd.Series(before).where(before > 0), known.groupby(days)
    limit = _SMALLEST_LIMIT
    if np.count_nonzero(is_flat & (moves.abs() < limit)) > 5 + _THIN * len(closes):
        limit = max(limit, 0.9 * moves.abs().quantile(0.99))  # only its furthest moves can be at a limit
    up, down = (moves >= limit) & (known >= by_day.cummax()), (moves <= -limit) & (known <= by_day.cummin())
    return np.select([is_flat & up, is_flat & down], [1, -1]).astype(np.int8)


class Market:
    """Arrays are [session, symbol], and start with the session of the first origin."""

    def __init__(self, panel: Sequence[Series], first_origins: Times) -> None:
        self.symbols = [series.symbol for series in panel]
        self._stamps = [series.times for series in panel]
        self.bar_size = _common_size(self._stamps, self.symbols)
        self.longest_closure = np.timedelta64(max(_LONGEST_CLOSURE, 2 * self.bar_size), "us")
        """A symbol that has no bar for longer is halted."""

        self._moments = _moments(panel, self.bar_size)
        firsts = zip(self._moments, self._stamps, first_origins, strict=True)
        start = min(own[np.searchsorted(stamps, origin)] for own, stamps, origin in firsts)
        quotes, self.history = [], []
        """Each symbol's sessions, also those before the first."""

        for series, moments in zip(panel, self._moments, strict=True):
            days = days_between_nights(moments) if is_intraday(self.bar_size) else np.arange(len(moments))
            quotes.append(quotes_of(series.values, days, series.breaks.bad_prints))
            self.history.append(moments[quotes[-1].is_real])
        self.moments = trading_calendar([own[own >= start] for own in self.history])
        """Of the sessions, in order: days, or instants."""

        shape = len(self.moments), len(panel)
        self.has_bar, self.locks = np.zeros(shape, bool), np.zeros(shape, np.int8)
        self.opens = np.full(shape, np.nan)
        """NaN where there is no price to trade at."""

        self.closes = np.full(shape, np.nan)
        """The last good one."""

        self.bad_prints = np.zeros(shape, bool)
        self._is_real = [own.is_real for own in quotes]
        for column, own in enumerate(quotes):
            rows = np.flatnonzero(own.is_real & (self._moments[column] >= start))
            sessions = np.searchsorted(self.moments, self._moments[column][rows])
            self.has_bar[sessions, column], self.locks[sessions, column] = True, own.locks[rows]
            self.opens[sessions, column], self.closes[sessions, column] = own.prices[rows].T
            self.bad_prints[sessions, column] = np.isnan(own.prices[rows]).any(axis=1)
            marks = np.where(np.isnan(self.closes[:, column]), self.opens[:, column], self.closes[:, column])
            self.closes[:, column] = pd.Series(marks).ffill()
        self.last_bars: Ids = np.array([np.flatnonzero(own).max(initial=-1) for own in self.has_bar.T])
        self.times = self._labels()
        """As the bars are stamped. If symbols differ in that, days, or else UTC."""

    def sessions_of(self, column: int, stamps: Times) -> Ids:
        """Of a symbol's bars. -1 for a halt that is written as a bar."""
        rows = np.searchsorted(self._stamps[column], stamps)
        return np.where(self._is_real[column][rows], places_in(self.moments, self._moments[column][rows]), -1)

    def sessions_before(self, column: int, rows: Ids) -> Ids:
        """The last session before each of a symbol's bars, or -1."""
        return np.searchsorted(self.moments, self._moments[column][rows]) - 1

    def _labels(self) -> Times:
        labels = np.full(len(self.moments), np.datetime64("NaT", "us"))
        for stamps, moments in zip(self._stamps, self._moments, strict=True):
            sessions = places_in(self.moments, moments)
            sessions, stamps = sessions[sessions >= 0], stamps[sessions >= 0]
            if (~np.isnat(labels[sessions]) & (labels[sessions] != stamps)).any():
                return self.moments
            labels[sessions] = stamps
        return labels if (labels[1:] > labels[:-1]).all() else self.moments


def _common_size(series: Sequence[Times], symbols: Sequence[str]) -> int:
    """A long bar's close is known only after the short bars of the same time, so the two cannot be ranked together."""
    sizes = [size if is_intraday(size) else round(size / DAY) * DAY for size in map(bar_size, series)]
    shortest = min((size for size, times in zip(sizes, series, strict=True) if len(times) > 1), default=DAY)
    for symbol, times, size in zip(symbols, series, sizes, strict=True):
        steps = np.diff(times.view(np.int64))
        if size > 1.5 * shortest and len(steps) >= 10 and np.median(steps) < 1.2 * size:  # and not just thinly traded
            other = symbols[sizes.index(shortest)]
            cause = f"{symbol} has bars of {describe(size)} and {other} of {describe(shortest)}"
            raise InputError(cause, place="data.path", fix="back-test each bar size on its own")
    return shortest


def _moments(panel: Sequence[Series], size: int) -> list[Times]:
    """The session of each bar of each symbol."""
    examples = {series.clock is None: series.symbol for series in panel}
    if is_intraday(size) and len(examples) > 1:
        raise InputError(
            f"the bars of {examples[False]} have a time zone and those of {examples[True]} have none, so they could be"
            " hours apart",
            place="data.path",
            fix=f"set data.timezone to the zone of {examples[True]}",
        )
    return sessions_among([(series.times, series.clock) for series in panel], size)
