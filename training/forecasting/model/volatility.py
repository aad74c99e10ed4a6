"""The volatility model: the price stays where it is, and how far it may stray follows from its recent bars.

A quantile of the log return is a scale times a shape. The scale is the usual move of the last `MEMORY` bars, times the
root of the sum of the coming bars' squared seasons, times exp(weights . features). Each step ahead has its own weights
and shape, which all symbols share. A history with a close at or below zero moves by differences instead of returns.
"""

from datetime import datetime
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from pydantic import BaseModel

from stagetune.training.forecasting.data.bars import Bars
from stagetune.training.forecasting.data.histories import Histories, Stack
from stagetune.training.forecasting.data.series import CLOSE, Floats, Series
from stagetune.training.forecasting.data.times import Times, without_repeats
from stagetune.training.forecasting.model.forecast import Forecast, once
from stagetune.training.forecasting.model.quantiles import MEDIAN, QUANTILES, rounded
from stagetune.training.forecasting.model.seasons import Seasons
from stagetune.training.forecasting.model.targets import CLOSE_TARGET

MEMORY = 1000
_SPANS = np.array([2, 6, 24, 90])
_KERNELS = np.column_stack([(1 - 2 / (_SPANS + 1)) ** np.arange(MEMORY)[::-1, None], np.ones(MEMORY)])
"""[bar, span]: moving averages, and last the plain mean."""

_PRESENT = _KERNELS[::-1].cumsum(0)  # their sums over the bars that there are

_PRIOR = np.array([-0.1, 0.1, 0.1, 0.2, 0.2, 0, 0, 0, 0.1, 0.4, 0, 0])
"""The weights without data, in the order of `_features`: volatility persists, and fades."""

_PRIOR_SPREAD = np.array([1.0, *[0.05] * (len(_PRIOR) - 1)])
_LEVELS = np.array(QUANTILES) / 100
_PRIOR_SHAPE = np.log(_LEVELS / (1 - _LEVELS)) / np.log(4)  # logistic, with a mean size of 1
_SHAPE_EVIDENCE, _SKEW_EVIDENCE = 100, 3000  # the independent moves that count as much as the prior

_MOST_BARS, _MOST_ORIGINS, _ORIGINS_AT_ONCE = 2_000_000, 40_000, 1000
_FEWEST_BARS = 20
_LARGEST_MOVE = 12  # times its scale; a larger one is likelier a split or a bad bar
_NEWTON_STEPS = 8


class Volatility(BaseModel):
    """The lists have an entry for each step ahead. Further steps take the last."""

    seasons: Seasons
    weights: list[list[float]]
    shape: list[list[float]]

    @once
    def forecast(self, histories: Histories) -> Forecast:
        closes = np.empty((len(QUANTILES), *histories.future.shape))
        for stack in histories.stacks(MEMORY):
            closes[:, stack.places] = self._quantiles(stack, histories.future[stack.places])
        return Forecast(histories, {CLOSE_TARGET: closes})

    def _quantiles(self, stack: Stack, future: Times) -> Floats:
        steps = np.minimum(np.arange(future.shape[1]), len(self.weights) - 1)
        weights, shape = np.array(self.weights)[steps], np.array(self.shape)[steps]
        usual, features, positive = _state(self.seasons, stack)
        ahead = _season_ahead(self.seasons, stack.times[stack.at], future)
        scale = usual[:, None] * ahead * np.exp(features @ weights.T)
        moves, last = shape.T[:, None] * scale, stack.values[stack.at][:, CLOSE, None]
        closes: Floats = np.where(positive[:, None], last * np.exp(moves * positive[:, None]), last + moves)
        return closes

    @classmethod
    def fit(cls, bars: Bars, horizon: int, until: datetime, since: datetime = datetime.min) -> Self:
        """On the bars of that period alone, which must have some."""
        series = training_series(bars, since, until)
        seasons = Seasons.fit([(own.times, _moves(own.values, own.close.min() > 0)[:2].mean(0)) for own in series])
        share = min(1.0, _MOST_ORIGINS / sum(map(len, series)))
        rng = np.random.default_rng(0)
        all_features, all_moves = [], []
        for own in series:
            times, closes = own.times, own.close
            rows = np.arange(min(_FEWEST_BARS, len(times) // 2), len(times) - horizon)
            rows = rows[rng.random(len(rows)) < share]
            ahead = rows[:, None] + np.arange(1, horizon + 1)
            usual, features, positive = _state(seasons, Stack.whole(own, rows))
            logs = np.log(np.where(closes > 0, closes, np.nan))
            moves = np.where(positive[:, None], logs[ahead] - logs[rows, None], closes[ahead] - closes[rows, None])
            scale = np.where(usual > 0, usual, np.nan)[:, None] * _season_ahead(seasons, times[rows], times[ahead])
            all_features.append(features)
            all_moves.append(moves / scale)
        features, moves = np.concatenate(all_features), np.concatenate(all_moves)
        usable = np.isfinite(moves).all(1)
        features, moves = features[usable], moves[usable]
        # Neighbouring origins share most of their future, so a later step has fewer independent moves.
        fits = [_fit_step(features, moves[:, step], 1 / (1 + share * step / 2)) for step in range(horizon)]
        return cls(seasons=seasons, weights=[fit[0] for fit in fits], shape=[fit[1] for fit in fits])


def training_series(bars: Bars, since: datetime, until: datetime) -> list[Series]:
    """The newest bars of as many unbroken series as `_MOST_BARS` has room for."""
    pieces = (piece for series in bars for piece in series.unbroken())
    inside = (own[own.count_before(since) : own.count_until(until)] for own in pieces)
    kept = [own for own in inside if len(own) > 1]
    each = max(4 * MEMORY, _MOST_BARS // max(1, len(kept)))
    return [own[-each:] for own in kept[:: max(1, len(kept) * each // _MOST_BARS)]]


def _fit_step(features: Floats, moves: Floats, worth: float) -> tuple[list[float], list[float]]:
    """The weights that best give the moves' mean size, which fat tails disturb less than they would a variance."""
    weights, precision = _PRIOR.copy(), _PRIOR_SPREAD**-2 / (2 * worth)
    for _ in range(_NEWTON_STEPS):
        sizes = np.minimum(np.abs(moves) / np.exp(features @ weights), _LARGEST_MOVE)
        slope = features.T @ (sizes - 1) - precision * (weights - _PRIOR)
        weights += np.linalg.solve(features.T @ features + np.diag(precision), slope)
    if not len(moves):
        return rounded(weights), rounded(_PRIOR_SHAPE)
    errors, evidence = moves / np.exp(features @ weights), worth * len(moves)
    even = np.quantile(np.concatenate([errors, -errors]), _LEVELS)
    shape = _PRIOR_SHAPE + (even - _PRIOR_SHAPE) * evidence / (evidence + _SHAPE_EVIDENCE)
    # Only the tails may lean: near the middle, a lean is the training period's drift.
    lean = np.quantile(errors - errors.mean(), _LEVELS) - even
    lean[MEDIAN - 1 : MEDIAN + 2] = 0
    shape = np.sort(shape + lean * evidence / (evidence + _SKEW_EVIDENCE))
    return rounded(weights), rounded(shape - shape[MEDIAN])


def _season_ahead(seasons: Seasons, origins: Times, future: Times) -> Floats:
    ahead: Floats = np.sqrt(np.square(seasons.of(np.column_stack([origins, future]))).cumsum(1))
    return ahead


def _moves(values: Floats, in_logs: bool) -> Floats:
    """[3, ..., bar]: for each bar but the first, its range with its opening gap, its return's size, and its return."""
    prices = np.moveaxis(values, -1, 0)[: CLOSE + 1]
    if in_logs and not (prices > 0).all():
        prices = np.where(prices > 0, prices, np.where(prices[CLOSE] > 0, prices[CLOSE], 1))
    prices = np.log(prices) if in_logs else prices
    (opens, highs, lows, closes), before = prices[..., 1:], prices[CLOSE, ..., :-1]
    ranges = np.sqrt((opens - before) ** 2 + (highs - lows) ** 2 / np.log(16))  # Parkinson's estimate
    return np.stack([ranges, np.abs(closes - before), closes - before])


def _state(seasons: Seasons, stack: Stack) -> tuple[Floats, Floats, np.ndarray]:
    """At each origin: the usual move, the features, and whether all the closes in memory are above zero."""
    (owners, rows), season = stack.at, seasons.of(without_repeats(stack.times))
    not_positive = np.pad(np.cumsum(stack.values[..., CLOSE] <= 0, 1), ((0, 0), (1, 0)))
    positive = not_positive[owners, rows + 1] == not_positive[owners, np.maximum(0, rows - MEMORY)]
    averages = np.zeros((len(rows), 3, _KERNELS.shape[1]))
    for in_logs in set(positive):
        moves = np.pad(_moves(stack.values, in_logs) / season, ((0, 0), (0, 0), (MEMORY, 0)))
        windows, own = sliding_window_view(moves, MEMORY, axis=2), np.flatnonzero(positive == in_logs)
        for part in np.array_split(own, 1 + len(own) // _ORIGINS_AT_ONCE):
            present = _PRESENT[rows[part].clip(1, MEMORY) - 1]
            averages[part] = (windows[:, owners[part], rows[part]] @ _KERNELS / present).transpose(1, 0, 2)
    return averages[:, 1, -1], _features(averages), positive


def _features(averages: Floats) -> Floats:
    """A constant; recent ranges and returns against their usual size; ranges against returns; the recent trend."""
    ranges, sizes, returns = (averages / np.maximum(averages[:, 1:2, -1:], 1e-300)).clip(-1e6, 1e6).transpose(1, 0, 2)

    def log_ratio(recent: Floats, usual: Floats) -> Floats:
        ratio: Floats = np.log(0.1 + 0.9 * recent / np.maximum(usual, 1e-6))
        return ratio

    recent = [log_ratio(ranges[:, :-1], ranges[:, -1:]), log_ratio(sizes[:, :-1], sizes[:, -1:])]
    others = [log_ratio(ranges[:, -1:], sizes[:, -1:]), returns[:, 1:3]]
    return np.column_stack([np.ones(len(averages)), *recent, *others]).clip(-2.5, 2.5)
