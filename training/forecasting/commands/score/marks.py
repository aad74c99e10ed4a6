"""A few numbers that stand for a stretch of a symbol's bars. A correction changes them, and a restatement hardly."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from stagetune.training.engine.randomness import uniform
from stagetune.training.forecasting.commands.ledger.snapshots import ROUNDING
from stagetune.training.forecasting.commands.score.status import bars_behind
from stagetune.training.forecasting.data.bars import Bars
from stagetune.training.forecasting.data.series import PRICES, Floats, Rows, Series
from stagetune.training.forecasting.data.times import Times

_EXACT, _LEVELS, _SHAPES = slice(0, 3), slice(3, 5), slice(5, 7)
_SAME = 1e-7


def marks_of(bars: Bars, starts: Times, ends: Times, before: int, after: Rows) -> Floats:
    """[symbol, stretch, mark]: of the bars from each start to each end, and of so many before and after them."""
    calendar = bars.newest.times
    return np.stack([_marks(series, calendar, starts, ends, before, after) for series in bars])


def marks_at(marks: Floats, bars: Bars, symbols: Sequence[str]) -> Floats:
    """[symbol, mark] of one stretch, for these symbols. NaN for those that have no bars."""
    places = {symbol: place for place, symbol in enumerate(bars.symbols)}
    return np.vstack([marks, np.full(marks.shape[1], np.nan)])[[places.get(symbol, -1) for symbol in symbols]]


def agree(then: Floats, now: Floats) -> bool:
    def close(marks: slice, tolerance: float | Floats) -> NDArray[np.bool_]:
        return np.isclose(then[:, marks], now[:, marks], rtol=0, atol=tolerance, equal_nan=True)

    is_restated = ~close(_LEVELS, _SAME).any(axis=1, keepdims=True)  # and so rounded again
    return bool(close(_EXACT, _SAME).all() and close(_SHAPES, np.where(is_restated, ROUNDING, _SAME)).all())


def _marks(series: Series, calendar: Times, starts: Times, ends: Times, before: int, after: Rows) -> Floats:
    firsts = (np.searchsorted(series.times, starts) - before).clip(0, len(series) - 1)
    wanted = np.searchsorted(series.times, ends) + after
    stops, skipped = wanted.clip(firsts + 1, len(series)), firsts.min()
    own, firsts, stops = series[skipped:], firsts - skipped, stops - skipped

    def sums(values: Floats) -> Floats:
        totals = np.append(0, np.cumsum(values))
        return np.asarray(totals[stops] - totals[firsts])

    weights = uniform(0, own.times.view(np.int64), 5).astype(np.float64) - 0.5
    logs = np.log(np.abs(own.values[:, PRICES]).clip(1e-12))
    closes, of_prices = logs[:, -1], weights[:, :4]
    moves = sums((of_prices * logs).sum(axis=1)) - closes[firsts] * sums(of_prices.sum(axis=1))
    volumes = sums(weights[:, 4] * own.volume) / sums(own.volume).clip(1e-12)
    behind = np.where(wanted > len(series), np.minimum(bars_behind(series, calendar), after + 1), 0)
    return np.column_stack(
        [stops - firsts, sums(weights[:, 0]), behind, closes[firsts], closes[stops - 1], moves, volumes]
    )
