"""What Chronos reads and forecasts: each target with its seasons and level taken out.

For the range and the volume, that is the log less its season and the origin's level. For the close, it is the path of
log returns, each divided by its season, that ends at 0.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np

from stagetune.training.forecasting.data.histories import Histories
from stagetune.training.forecasting.data.series import CLOSE, Floats
from stagetune.training.forecasting.data.times import Times
from stagetune.training.forecasting.model.quantiles import MEDIAN, NORMAL_SCORES, between_quantiles
from stagetune.training.forecasting.model.seasons import Seasons
from stagetune.training.forecasting.model.state import State
from stagetune.training.forecasting.model.statistical import Statistical
from stagetune.training.forecasting.model.targets import Size

MOST_TRACES = 12  # each costs as much as a target
MOST_BARS = 512  # Bolt gains nothing from more
_FEWEST_BARS = 10  # Chronos takes its scale from them
_FATTEST_TAIL = 3  # times a normal's

_Parts = tuple[Floats, Floats, Floats, Floats]


@dataclass(frozen=True)
class Residuals:
    """A coming value is exp(offset + factor * residual) - floor. All are [history, target, bar or step]."""

    past: Floats
    """NaN before a history's start, which Chronos takes as missing, and throughout if the target is not known."""

    offsets: Floats
    factors: Floats
    floors: Floats

    @classmethod
    def of(cls, statistical: Statistical, histories: Histories, length: int) -> Self:
        shape = len(histories), len(statistical.targets)
        past, offsets, factors, floors = whole = [
            np.empty((*shape, last)) for last in (length, histories.steps, histories.steps, 1)
        ]
        for state, places in statistical.states(histories):
            future = histories.future[places]
            for number, target in enumerate(statistical.targets):
                if isinstance(target, Size):
                    parts = _size(state, target, future, length)
                else:
                    parts = _close(state, statistical.volatility.seasons, future, length)
                for array, part in zip(whole, parts, strict=True):
                    array[places, number] = part
        is_there = np.arange(length) >= length - 1 - histories.rows[:, None, None]
        is_known = (np.isfinite(past).all(2, keepdims=True) & np.isfinite(floors)) & (
            histories.rows[:, None, None] + 1 >= _FEWEST_BARS
        )
        return cls(np.where(is_known & is_there, past, np.nan), np.where(is_known, offsets, np.nan), factors, floors)

    @property
    def is_known(self) -> np.ndarray:
        """[history, target]."""
        return np.isfinite(self.past[..., -1])

    def ahead(self, values: Floats) -> Floats:
        """The residuals of coming values. NaN where there is none."""
        return (_log(values + self.floors) - self.offsets) / self.factors

    def restored(self, residuals: Floats) -> Floats:
        """The inverse. There may be a first axis of quantiles."""
        values: Floats = np.maximum(np.exp(self.offsets + self.factors * residuals) - self.floors, 0)
        return values


def _size(state: State, target: Size, future: Times, length: int) -> _Parts:
    offsets = state.level(target) + state.season(target, state.kinds_ahead(future))
    return state.residuals(target, length), offsets, np.ones(1), state.floors[target][:, None]


def _close(state: State, seasons: Seasons, future: Times, length: int) -> _Parts:
    """A path that has a close at or below zero, or that never moves, has blanks."""
    times, logs, at = state.stack.times, _log(state.stack.values[..., CLOSE]), state.stack.at
    moves = state.last(np.pad(np.diff(logs) / seasons.of(times), ((0, 0), (1, 0))), length)
    path = moves.cumsum(1) - moves.sum(1, keepdims=True)
    squares = seasons.of(np.column_stack([times[at], future])) ** 2
    factors = np.sqrt(squares.cumsum(1) / np.arange(1, future.shape[1] + 1))
    return np.where(moves.any(1, keepdims=True), path, np.nan), logs[at][:, None], factors, np.zeros(1)


def _log(values: Floats) -> Floats:
    return np.log(np.where(values > 0, values, np.nan))


def covariate_traces(statistical: Statistical, histories: Histories, length: int) -> Floats | None:
    """[history, trace, bar or step], of the covariates that have effects, the strongest first."""
    traces = [each.traces(histories, length) for each in statistical.covariates if each.effects]
    return np.concatenate(traces, 1)[:, :MOST_TRACES] if traces else None


def level_weights(statistical: Statistical, levels: Sequence[float], steps: int) -> Floats:
    """[target, step, quantile, level]: what makes QUANTILES of a model's own levels.

    Beyond those, a tail is as much longer than the model's outermost quantile as the statistical model's is.
    """
    scores = np.array([NormalDist().inv_cdf(level) for level in levels])
    ones = np.eye(len(levels))
    inside = np.array([np.interp(NORMAL_SCORES, scores, one) for one in ones]).T
    fitted = [statistical.volatility.shape, *(statistical.sizes[name].shape for name in statistical.names[1:])]
    shapes = np.array([np.array(shape).take(np.arange(steps), 0, mode="clip") for shape in fitted])
    shapes -= shapes[..., MEDIAN, None]
    weights = np.tile(inside, (*shapes.shape[:2], 1, 1))
    for end, is_beyond in ((0, scores[0] > NORMAL_SCORES), (-1, scores[-1] < NORMAL_SCORES)):
        outermost = np.maximum(np.abs(shapes @ between_quantiles(scores[end])), 1e-9)[..., None]
        longest = _FATTEST_TAIL * NORMAL_SCORES[is_beyond] / scores[end]
        ratios = (np.abs(shapes[..., is_beyond]) / outermost).clip(1, longest)
        weights[:, :, is_beyond] = inside[MEDIAN] + ratios[..., None] * (ones[end] - inside[MEDIAN])
    return weights
