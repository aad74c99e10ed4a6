"""Which of one symbol's prices could have been traded at, and which can value a holding."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stagetune.training.engine.randomness import Ids
from stagetune.training.forecasting.data.jumps import SPLIT_JUMP, leaps, path_of
from stagetune.training.forecasting.data.series import Floats
from stagetune.training.forecasting.reading.rules.not_bars import Mask, idle_bars

_SMALLEST_LIMIT = 0.02  # of a day's move; some futures have 3%
_THIN = 0.005  # of bars that are flat at an ordinary price
_OUTSIDE = 0.02  # how far beyond its bar's range a price may lie


class Quotes(NamedTuple):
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
