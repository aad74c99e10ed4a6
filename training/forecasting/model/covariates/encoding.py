"""From a column's values to features at each origin and each coming bar. All that is fitted comes from training."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from statistics import NormalDist
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from stagetune.training.forecasting.data.columns import Column, are_labels
from stagetune.training.forecasting.data.histories import Histories, evenly
from stagetune.training.forecasting.data.series import Floats, Rows, Series
from stagetune.training.forecasting.data.times import Times
from stagetune.training.forecasting.model.targets import trailing_mean

_RECENT_BARS = 8
_RECENT_VALUES = 60
_MOST_LEVELS, _MOST_CODES, _FEWEST_OF_A_LEVEL = 12, 8, 3
_SCORES = np.linspace(-2.5, 2.5, 21)
_MOST_VALUES = 200_000
_LARGEST = 4


class Features(NamedTuple):
    """All 0 where a symbol lacks the column, or has no value yet."""

    is_given: np.ndarray

    origin: Floats
    """[origin, feature]: at its bar, and on average over the last few."""

    bars: Floats
    """[origin, 1 + step, feature]: at the origin's bar and each coming one. A past column has no such feature."""


class Encoding(BaseModel):
    name: str
    is_known: bool

    is_sparse: bool
    """Most bars have no value of their own, so that a value is news, such as an event, as well as a state."""

    varies: bool
    """If not, it is a plain list of events."""

    levels: list[float] = []
    """Of a flag or a category. Any other counts as none of them."""

    knots: list[float] = []
    """Of a number: its quantiles, which make it normal whatever its unit, its tails and its later range."""

    symbols: dict[str, bool] = {}
    """Whether each that was trained on had values."""

    is_idle: bool = False
    """None had, so it is not read."""

    @classmethod
    def fit(cls, name: str, is_known: bool, series: Sequence[Series], since: datetime, until: datetime) -> Self | None:
        """None if it has no value in that period."""
        samples, shares = [], []
        for own in series:
            if not (column := own.covariates.get(name)) or not len(column.times):
                continue
            times = own.times[own.count_before(since) : own.count_until(until)]
            first, end = column.arrivals(times[times >= column.times[0]][-_MOST_VALUES:])
            if len(first) and len(values := column.values[max(0, first[0] - 1) : end[-1]]):
                samples.append(values[evenly(len(values), max(100, _MOST_VALUES // len(series)))])
                shares.append(np.mean(end > first))
        if not samples:
            return None
        distinct, counts = np.unique(values := np.concatenate(samples), return_counts=True)
        found = cls(name=name, is_known=is_known, is_sparse=np.median(shares) < 0.5, varies=len(distinct) > 1)
        found.meet(series)
        if set(distinct) <= {0, 1}:
            found.levels = [1]
        elif are_labels(distinct).any() or not found.varies or (len(distinct) <= _MOST_CODES and not any(distinct % 1)):
            common = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
            found.levels = distinct[common[counts[common] >= min(_FEWEST_OF_A_LEVEL, counts.max())]].tolist()
        else:
            found.knots = np.quantile(values, [NormalDist().cdf(score) for score in _SCORES]).tolist()
        return found

    def meet(self, series: Sequence[Series]) -> None:
        """Notes which of the symbols that it is trained on have it."""
        self.symbols = {own.symbol: len(own.covariates.get(self.name, _EMPTY).times) > 0 for own in series}
        self.is_idle |= not any(self.symbols.values())

    def features(self, histories: Histories) -> Features:
        width = self._width
        is_given, origin = np.zeros(len(histories), bool), np.zeros((len(histories), 2 * width))
        bars = np.zeros((len(histories), 1 + histories.steps, width * self.is_known))
        for places, made in self._around(histories, _RECENT_BARS):
            is_given[places] = True
            origin[places] = np.hstack([made[:, _RECENT_BARS - 1], made[:, :_RECENT_BARS].mean(1)])
            if self.is_known:
                bars[places] = made[:, _RECENT_BARS - 1 :]
        return Features(is_given, origin, bars)

    def traces(self, histories: Histories, length: int) -> Floats:
        """[origin, trace, bar]: for a network that reads series, the last bars and the coming ones. NaN if unknown."""
        width = self._width
        # A number's rank and whether it is new; a category's news, or else its state.
        kept = [0, width - 1][: 1 + self.is_sparse] if self.knots else list(range(width - len(self.levels), width))
        traces = np.full((len(histories), len(kept), length + histories.steps), np.nan)
        for places, made in self._around(histories, length):
            traces[places, :, : made.shape[1]] = made[..., kept].swapaxes(1, 2)
        return np.where(np.arange(1 - length, histories.steps + 1) >= -histories.rows[:, None, None], traces, np.nan)

    @property
    def _width(self) -> int:
        return int(self._at_bars(_EMPTY, np.zeros((0, 2), "M8[us]")).shape[-1])

    def _around(self, histories: Histories, length: int) -> Iterator[tuple[Rows, Floats]]:
        """The places that have the column, and its features at their last bars and, if it is known, the coming ones.

        Nothing else hands a column a time, so a past one is never asked about a time after the origin.
        """
        for series, places in () if self.is_idle else histories.by_series():
            if column := series.covariates.get(self.name):
                places = places[self.is_sparse | (column.counts(series.times[histories.rows[places]]) > 0)]
                times = series.times[(histories.rows[places, None] + np.arange(-length, 1)).clip(0)]
                times = np.hstack([times, histories.future[places]]) if self.is_known else times
                if len(places):
                    yield places, self._at_bars(column, times)

    def _at_bars(self, column: Column, times: Times) -> Floats:
        """[origin, bar, feature], for each of the times but the first."""
        first, end = column.arrivals(times)
        start = max(0, int(first.min(initial=len(column.times))) - 2 * _RECENT_VALUES - 2)
        of_values = self._of_values(column.values[start : end.max(initial=0)])
        table = np.vstack([np.zeros(of_values.shape[1]), of_values])  # the first row is for no value yet
        first, end = first - start, end - start
        state, is_new = table[end], (end > first)[..., None]
        if self.knots:
            return np.concatenate([state, state * is_new, is_new], 2) if self.is_sparse else state
        totals = table.cumsum(0)
        news = (totals[end] > totals[first]).astype(np.float64)
        if not self.is_sparse:
            return np.where(is_new, news, state)
        return np.concatenate([state, news], 2) if self.varies else news

    def _of_values(self, values: Floats) -> Floats:
        """A number has its rank, and its distance and its step from its own last values, which suit any symbol."""
        if not self.knots:
            return np.equal.outer(values, self.levels).astype(np.float64)
        knots, places = np.unique(self.knots, return_inverse=True)
        ranks = np.interp(values, knots, np.bincount(places, _SCORES) / np.bincount(places))
        steps = np.diff(values, prepend=values[:1])
        moves = [values - trailing_mean(values, _RECENT_VALUES), steps]
        least = 1e-6 * np.abs(knots).max() + 1e-300  # or rounding would look like news after a flat stretch
        distance, step = (each / (trailing_mean(np.abs(each), _RECENT_VALUES) + least) for each in moves)
        return np.column_stack([ranks, np.abs(ranks), distance, step, np.abs(step)]).clip(-_LARGEST, _LARGEST)


_EMPTY = Column(np.empty(0, "M8[us]"), np.empty(0))
