"""Whole bars around paths of closes, in the manner of each symbol's recent bars.

The forecast says how wide and how heavy the bars of a step are. The recent bars say which path has the wide and the
heavy ones, and where in its range a bar opens. Arrays are [history, step, path], since each
step's paths are sorted, or [history, bar] for recent bars.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from stagetune.training.forecasting.data.series import AMOUNT, CLOSE, COLUMNS, HIGH, LOW, OPEN, VOLUME, Floats, Rows
from stagetune.training.forecasting.data.times import Times, without_repeats
from stagetune.training.forecasting.model.paths import Number, dealt
from stagetune.training.forecasting.model.quantiles import QUANTILES, even_scores, even_weights, sizes_between
from stagetune.training.forecasting.model.seasons import KIND_COUNTS, kinds_of

_LEVEL_BARS = 250
_AMOUNT_BARS = 20  # few, since adjusted prices drift away from those that traded
_SEASON_EVIDENCE = 2  # the bars at a time of day that count as much as having no season
_REDEALS = 2
_STRAIGHTEST = 90  # a percentile
_NEIGHBOURS = 3
_LEAST_PRICE = 1e-9  # of the last close: a path may fall to zero, which has no log


@dataclass(frozen=True)
class Recent:
    """Equally many bars of each history, up to its origin. The first only gives the close before the second."""

    times: Times

    values: Floats
    """[history, bar, column]."""

    def range_quantiles(self, lookback: int) -> Floats:
        """[quantile, history, 1]: of the true range as a difference, for prices that have no logs."""
        quantiles: Floats = np.percentile(self._ranges[:, -lookback:], QUANTILES, axis=1)[..., None]
        return quantiles

    def busyness(self, moves: Floats, ages: Rows) -> tuple[Floats, Floats]:
        """Scores for the range and the volume, from the size of each move.

        Each follows its move, and those around it, as closely as it has of late. The rest is what those left
        unexplained in the recent bars of these `ages`, which come in runs. So busy bars follow busy bars, and wide
        ones are heavy.
        """
        runs = _flat(self._moves, (-1 - ages) % self._moves.shape[1])
        ours, theirs = _standard(np.cbrt(moves)), self._surprises(np.abs(self._moves))
        causes = (ours, theirs), (_neighbours(ours), _neighbours(theirs))

        def scores(sizes: Floats) -> Floats:
            explained, left = np.zeros(moves.shape), self._surprises(sizes)
            for own, seen in causes:
                slope = _share((left * seen).sum(1, keepdims=True), (seen * seen).sum(1, keepdims=True))
                explained, left = explained + slope[..., None] * own, left - slope * seen
            return explained + left.take(runs)

        return scores(self._ranges), scores(self.values[:, 1:, VOLUME].clip(0))

    def straightest(self) -> Floats:
        """[history, 1, 1]: the share of its range that a move seldom passes."""
        shares: Floats = np.percentile(self._straightness, _STRAIGHTEST, axis=1).clip(0.5)[:, None, None]
        return shares

    def alike(self, future: Times, straightness: Floats) -> Rows:
        """For each coming bar, a recent one after the most similar pause, whose move filled as much of its range.

        They are numbered through all the histories.
        """
        pauses, ahead = self._kinds[2], kinds_of(np.hstack([self.times[:, -1:], future]))[2]
        counts = _totals(pauses, KIND_COUNTS[2])
        distances = np.abs(np.arange(KIND_COUNTS[2]) - ahead[..., None])
        nearest = np.where(counts[:, None] > 0, distances, np.inf).argmin(2)
        first, count = (each.take(_flat(each, nearest))[..., None] for each in (counts.cumsum(1) - counts, counts))
        order, paths = _flat(pauses, (2 * pauses + self._straightness).argsort(1)), straightness.shape[2]
        evenly = (first + count * (np.arange(paths) + 0.5) / paths).astype(np.int64)
        return dealt(order.take(_flat(order, evenly)), straightness)

    def shapes(self) -> tuple[Floats, Floats, Floats, Floats]:
        """Of each bar, turned so that it rose. Its slack is the part of its true range that its move does not fill.

        As shares of the move: how far from the close before it opened, and how much of that gap it left unfilled. As
        shares of the slack: how far outside the move it opened, and how far it went beyond its close.
        """
        sign, move = np.where(self._moves < 0, -1, 1), np.abs(self._moves)
        opened, high, low = (sign * (self.values[:, 1:, column] - self._before) for column in (OPEN, HIGH, LOW))
        slack, gap, unfilled = self._ranges - move, opened.clip(0, move), np.minimum(high, low).clip(0, move)
        # A bar without slack does not say where slack goes, except that an unfilled gap has none behind it.
        beyond = np.where(unfilled > 0, 1, _share(np.maximum(high, low) - move, slack, 0.5).clip(0, 1))
        return _share(gap, move), _share(unfilled, move), _share(opened - gap, slack), beyond

    def amounts(self, volumes: Floats, prices: Floats) -> Floats:
        """The volume may be in lots or contracts. Files that have an amount and no volume keep their mean amount."""
        last = self.values[:, -_AMOUNT_BARS:].transpose(2, 0, 1)
        amount, worth = last[AMOUNT].clip(0).mean(1), (last[VOLUME].clip(0) * np.abs(last[: CLOSE + 1].mean(0))).mean(1)
        amount, worth = amount[:, None, None], worth[:, None, None]
        return np.where(worth > 0, _share(amount, worth) * volumes * np.abs(prices), amount)

    def _surprises(self, sizes: Floats) -> Floats:
        """About standard normal, and without the level and the time of day, which the forecast already knows."""
        roots = np.cbrt(sizes)
        totals = roots.cumsum(1)
        totals[:, _LEVEL_BARS:] -= totals[:, :-_LEVEL_BARS].copy()
        excess = _share(roots * np.arange(1, roots.shape[1] + 1).clip(max=_LEVEL_BARS), totals, 1) - 1
        slots = self._kinds[0]
        seasons = _totals(slots, KIND_COUNTS[0], excess) / (_totals(slots, KIND_COUNTS[0]) + _SEASON_EVIDENCE)
        return _standard(excess - seasons.take(_flat(seasons, slots)))

    @cached_property
    def _kinds(self) -> Rows:
        return np.broadcast_to(kinds_of(without_repeats(self.times)), (len(KIND_COUNTS), *self._moves.shape))

    @property
    def _before(self) -> Floats:
        return self.values[:, :-1, CLOSE]

    @cached_property
    def _moves(self) -> Floats:
        return self.values[:, 1:, CLOSE] - self._before

    @cached_property
    def _ranges(self) -> Floats:
        return np.maximum(self.values[:, 1:, HIGH], self._before) - np.minimum(self.values[:, 1:, LOW], self._before)

    @cached_property
    def _straightness(self) -> Floats:
        return _share(np.abs(self._moves), self._ranges)


def candles(
    recent: Recent, future: Times, closes: Floats, sizes: tuple[Floats, Floats], in_logs: bool, ages: Rows
) -> Floats:
    """[history, path, step, column], from `closes` and the `ages` of `Draws`, which are [history, path, step].

    `sizes` are the quantiles of the range and of the volume. The range is a log ratio if `in_logs`, or a difference.
    """
    closes, ages = np.ascontiguousarray(closes.swapaxes(1, 2)), np.ascontiguousarray(ages.swapaxes(1, 2))
    last = recent.values[:, -1, CLOSE, None, None]
    prices = np.concatenate([np.broadcast_to(last, closes[:, :1].shape), closes], 1)
    positive = np.maximum(prices, _LEAST_PRICE * last)
    moves = np.diff(np.log(positive) if in_logs else prices, axis=1)
    distances = np.abs(moves)
    widths, volumes = _dealt_sizes(recent, distances, sizes, in_logs, ages)

    alike, slack = recent.alike(future, _share(distances, widths)), np.copysign(widths - distances, moves)
    gap, unfilled, outside, beyond = (shape.take(alike) for shape in recent.shapes())
    opens, far, near = (
        np.maximum(prices[:, :-1] + positive[:, :-1] * np.expm1(offset), 0) if in_logs else prices[:, :-1] + offset
        for offset in (gap * moves + outside * slack, moves + beyond * slack, unfilled * moves - (1 - beyond) * slack)
    )

    bars = np.empty((len(COLUMNS), *closes.shape))
    bars[OPEN], bars[CLOSE], bars[VOLUME] = opens, closes, volumes
    highs = np.maximum(np.maximum(far, near), np.maximum(opens, closes), out=bars[HIGH])
    lows = np.minimum(np.minimum(far, near), np.minimum(opens, closes), out=bars[LOW])
    bars[AMOUNT] = recent.amounts(volumes, (opens + highs + lows + closes) / 4)
    return bars.transpose(1, 3, 2, 0)


def _dealt_sizes(
    recent: Recent, moves: Floats, sizes: tuple[Floats, Floats], in_logs: bool, ages: Rows
) -> tuple[Floats, Floats]:
    """At each step the paths' ranges and volumes are evenly spaced quantiles, but no range is less than its move."""
    levels = even_scores(moves.shape[2]), even_weights(moves.shape[2])
    ranges, volumes = (sizes_between(*levels, *own).swapaxes(1, 2) for own in zip(sizes, (in_logs, False), strict=True))
    wide, heavy = recent.busyness(moves, ages)
    widths, wanted = dealt(ranges, wide), moves / recent.straightest()
    for _ in range(_REDEALS):  # a range with no room for its move and its wicks swaps its rung for a higher one
        widths = dealt(ranges, np.maximum(widths, wanted))
    return np.maximum(widths, moves), dealt(volumes, heavy)


def _flat(values: NDArray[Number], places: Rows) -> Rows:
    """Places in each history's own row of the values, as `take` wants them."""
    starts: Rows = values.shape[1] * np.arange(len(values)).reshape(-1, *[1] * (places.ndim - 1))
    return places + starts


def _totals(kinds: Rows, count: int, values: Floats | None = None) -> Floats:
    """[history, kind]: of the values, or the number of bars."""
    cells = (kinds + count * np.arange(len(kinds))[:, None]).ravel()
    totals = np.bincount(cells, None if values is None else values.ravel(), count * len(kinds))
    return totals.reshape(-1, count).astype(np.float64)


def _neighbours(values: Floats) -> Floats:
    """The sum of the few on each side, in time."""
    sums = np.zeros(values.shape)
    for distance in range(1, _NEIGHBOURS + 1):
        sums[:, distance:] += values[:, :-distance]
        sums[:, :-distance] += values[:, distance:]
    return sums


def _standard(values: Floats) -> Floats:
    centred = values - values.mean(-1, keepdims=True)
    return _share(centred, np.sqrt(np.square(centred).mean(-1, keepdims=True)))


def _share(part: Floats, whole: Floats, of_nothing: float = 0) -> Floats:
    if (is_some := whole > 0).all():
        return part / whole
    shares: Floats = np.divide(part, whole, out=np.full(part.shape, of_nothing, np.float64), where=is_some)
    return shares
