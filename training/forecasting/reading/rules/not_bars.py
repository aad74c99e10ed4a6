"""Rows that look like bars and are not: filler for a closed market, and a live quote below the last bar."""

import numpy as np
from numpy.typing import NDArray

from stagetune.training.forecasting.data.spacing import measure
from stagetune.training.forecasting.data.times import DAY, MINUTE

Mask = NDArray[np.bool_]

_FEWEST_IDLE = 3
_LONG_WEEKEND = 4 * DAY
_SATURDAY = 5
_BY_CHANCE = 0.01
_RECENT = 500
_FEWEST_BARS = 10


def idle_bars(is_flat: Mask, closes: NDArray[np.float64]) -> Mask:
    """Of the flat bars without volume, those that repeat a neighbour's price. A fund's daily values do not."""
    if 2 * np.count_nonzero(~is_flat) < np.count_nonzero(np.diff(closes)) or is_flat.all():
        return np.zeros_like(is_flat)
    same = closes[1:] == closes[:-1]
    idle: Mask = is_flat & (np.append(False, same) | np.append(same & is_flat[1:], False))
    return idle


def filler(times: NDArray[np.int64], idle: Mask) -> Mask:
    """The idle bars at which the market was closed. The others are real: it was open, and nobody traded."""
    size = measure(times).size
    if size is None or size > DAY or not idle.any():
        return np.zeros_like(idle)
    if size == DAY:
        return _never_traded(times // DAY % 7, idle)
    runs = _runs(idle, np.diff(times) == size)
    lengths = np.bincount(runs)[runs]
    weekdays = (times // DAY + 3) % 7
    is_day_off = (weekdays >= _SATURDAY) & ~np.isin(weekdays, weekdays[~idle])
    is_closure = (lengths * size >= DAY) | np.isin(runs, runs[is_day_off])
    return _never_traded(times % DAY, idle) | (is_closure & (lengths >= _FEWEST_IDLE))


def in_long_runs(idle: Mask) -> Mask:
    runs = _runs(idle)
    return np.bincount(runs)[runs] >= _FEWEST_IDLE


def _runs(idle: Mask, follows: Mask | bool = True) -> NDArray[np.int64]:
    """A number for each bar, which idle bars in a row share."""
    return np.cumsum(np.append(True, ~(idle[1:] & idle[:-1] & follows)))


def _never_traded(slots: NDArray[np.int64], idle: Mask) -> Mask:
    """Weekdays, or times of day, at which every bar is idle, and more often than thin trading would explain."""
    _, codes, seen = np.unique(slots, return_inverse=True, return_counts=True)
    always = np.bincount(codes, idle) == seen
    elsewhere = idle[~always[codes]]
    chance = (np.count_nonzero(elsewhere) + 1) / (len(elsewhere) + 2)
    closed: Mask = always & (seen >= _FEWEST_IDLE) & (chance**seen * len(seen) < _BY_CHANCE)
    return closed[codes]


def ends_with_live_row(times: NDArray[np.int64]) -> bool:
    """Whether the last time is off the grid that the others keep to."""
    if len(times) <= _FEWEST_BARS:
        return False
    times = times[-_RECENT:]
    all_steps = np.diff(times)
    steps, step = all_steps[:-1], all_steps[-1]
    if (steps == step).any() or not (size := measure(times[:-1]).size):
        return False
    if step > size + _LONG_WEEKEND:
        return False
    # A change of the clocks, or an early close, moves a real bar by whole half hours.
    if step % np.gcd.reduce(steps) and (step % (30 * MINUTE) or step < size < DAY):
        return True
    if size < DAY:
        return False
    shared = np.diff(_periods(times, size)) == 0
    return bool((shared[-1] and not shared[:-1].any()) or step < 0.7 * steps.min())


def _periods(times: NDArray[np.int64], size: int) -> NDArray[np.int64]:
    """The day, the week from Monday or the month of each."""
    if size >= 30 * DAY:
        return times.view("M8[us]").astype("M8[M]").view(np.int64)
    return (times // DAY + 3) // 7 if size >= 7 * DAY else times // DAY
