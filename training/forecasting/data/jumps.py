"""Where prices break: a bad print comes straight back, and a jump stays."""

from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Jumps = Literal["ask", "splits", "real"]
Prices = NDArray[np.float64]

SPLIT_JUMP = 1.4  # a little under the smallest usual split, three for two
SPIKE = 3
_USUAL_SPLITS = np.array([1.5, 2, 2.5, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 25, 30, 40, 50, 100, 200, 1000])
_OVERNIGHT = 1.05
_OPEN, _CLOSE = 0, 3


class Breaks(NamedTuple):
    jumps: NDArray[np.int64]
    """The rows that open far from the close before, for no known reason."""

    bad_prints: NDArray[np.int64]
    """The rows whose open or close is a stray."""


def find_breaks(values: Prices, jumps: Jumps = "ask") -> Breaks:
    """In one symbol's bars."""
    return breaks_in(path_of(values), jumps)


def path_of(values: Prices) -> Prices:
    """Each bar's open and then its close."""
    return values[:, [_OPEN, _CLOSE]].ravel()


def leaps(before: Prices, after: Prices, factor: float) -> NDArray[np.bool_]:
    smaller, larger = np.minimum(before, after), np.maximum(before, after)
    return (larger > factor * smaller) & (smaller > 0)


def may_break(values: Prices, last_close: float) -> bool:
    """Quick, for a symbol's bars as they stream past."""
    opens, closes = values[:, _OPEN], values[:, _CLOSE]
    with np.errstate(all="ignore"):
        ratios = ((opens[:1] / last_close, SPLIT_JUMP), (opens[1:] / closes[:-1], SPLIT_JUMP), (closes / opens, SPIKE))
    return not all(1 / most < own.min(initial=1) and own.max(initial=1) < most for own, most in ratios)


def breaks_in(path: Prices, jumps: Jumps = "ask") -> Breaks:
    """Under `splits` and `real` the user has explained every jump."""
    is_leap = leaps(path[:-1], path[1:], SPLIT_JUMP)  # by step: even ones are within a bar, and odd ones between two
    is_leap[::2] &= leaps(path[::2], path[1::2], SPIKE)
    if not len(steps := np.flatnonzero(is_leap)):
        return Breaks(steps, steps)
    is_stray = np.zeros(len(path), bool)
    # A leap may start or end a stray stretch of one price or two. The shorter explanation is tried first.
    for length in (1, 2):
        for before in (steps, steps - length):
            before = before[(before >= 0) & (before + length + 1 < len(path))]
            before = before[~is_stray[before[:, None] + np.arange(length + 2)].any(axis=1)]
            for start in before[_comes_back(path, before, length)].tolist():
                if not is_stray[start : start + length + 2].any():  # the true price between two strays comes back too
                    is_stray[start + 1 : start + length + 1] = True
    steps = steps[~is_stray[steps] & ~is_stray[steps + 1]]
    if jumps != "real":  # nothing can bear out the first open or the last close
        is_stray[:1] |= 0 in steps
        is_stray[-1:] |= len(path) - 2 in steps
    may_split = jumps == "ask" and not len(turns_negative(path))
    unexplained = steps[steps % 2 == 1] if may_split else steps[:0]
    return Breaks((unexplained + 1) // 2, np.unique(np.flatnonzero(is_stray) // 2))


def turns_negative(path: Prices) -> NDArray[np.int64]:
    """The row, if any, that shows it to be a spread or the like: that has no splits, and near zero any move is a leap.

    It takes a third price below zero, since one or two may be a vendor's mark for a blank, or a slip.
    """
    below = np.flatnonzero(path < 0)
    rows: NDArray[np.int64] = np.sort(below[np.unique(path[below], return_index=True)[1]])[2:3] // 2
    return rows


def _comes_back(path: Prices, before: NDArray[np.intp], length: int) -> NDArray[np.bool_]:
    with np.errstate(all="ignore"):
        start, *strays, end = np.log(path[before + np.arange(length + 2)[:, None]])
        net = np.abs(end - start)
        away = np.abs([stray - side for stray in strays for side in (start, end)]).min(axis=0)
        comes_back: NDArray[np.bool_] = (net < np.log(SPLIT_JUMP)) & (away > 2 * net) & (away > np.log(SPLIT_JUMP) / 2)
        return comes_back


def split_factors(path: Prices) -> Prices:
    """For each bar: what undoes the jumps after it. Near a usual ratio, the rest of a jump is the night's own move."""
    rows = breaks_in(path).jumps
    ratios = path[2 * rows] / path[2 * rows - 1]
    usual = np.concatenate([_USUAL_SPLITS, 1 / _USUAL_SPLITS])
    nearest = usual[np.abs(np.log(ratios[:, None] / usual)).argmin(axis=1)]
    steps = np.ones(len(path) // 2)
    steps[rows - 1] = np.where(leaps(ratios, nearest, _OVERNIGHT), ratios, nearest)
    factors: Prices = np.cumprod(steps[::-1], dtype=np.float64)[::-1]
    return factors
