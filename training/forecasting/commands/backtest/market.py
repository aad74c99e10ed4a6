"""The forecast symbols' prices on one line of sessions. A session is a trading day, or the time of an intraday bar."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from stagetune.training.base.errors import InputError
from stagetune.training.engine.randomness import Ids
from stagetune.training.forecasting.commands.backtest.quotes import quotes_of
from stagetune.training.forecasting.commands.tables.bar_times import (
    bar_size,
    days_between_nights,
    is_intraday,
    trading_days,
)
from stagetune.training.forecasting.data.series import Series, places_in
from stagetune.training.forecasting.data.spacing import describe
from stagetune.training.forecasting.data.splits import trading_calendar
from stagetune.training.forecasting.data.times import DAY, Times

_WEEK, _MONTH = 6 * DAY, 27 * DAY  # at their shortest
_LONGEST_CLOSURE = 12 * DAY  # the lunar new year, with two weekends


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
    if size >= _MONTH:
        return [series.times.astype("M8[M]").astype("M8[us]") for series in panel]
    if size >= _WEEK:
        days = [series.times.view(np.int64) // DAY for series in panel]
        return [((own - (own + 3) % 7) * DAY).view("M8[us]") for own in days]
    instants = [series.instants for series in panel]
    if not is_intraday(size):
        return [(days * DAY).view("M8[us]") for days in trading_days(instants)]
    examples = {series.clock is None: series.symbol for series in panel}
    if len(examples) > 1:
        raise InputError(
            f"the bars of {examples[False]} have a time zone and those of {examples[True]} have none, so they could be"
            " hours apart",
            place="data.path",
            fix=f"set data.timezone to the zone of {examples[True]}",
        )
    return instants
