"""What the times of one symbol say: its bar size, its gaps, stretches of another size, and whether it has stopped."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
from numpy.typing import NDArray

from stagetune.training.forecasting.data.times import DAY, HOUR, MINUTE, SECOND, Times, format_time

PAST_YEAR = np.timedelta64(366, "D")
_GRACE = timedelta(days=2)  # bars are in an unknown time zone, and arrive late
_LONG_WEEKEND = 4 * DAY + HOUR
_STEADY = 4  # equal steps in a row, as Monday to Friday has
_FEWEST_BARS = 5
_UNITS = (("month", 30 * DAY), ("week", 7 * DAY), ("day", DAY), ("hour", HOUR), ("minute", MINUTE), ("second", SECOND))


@dataclass(frozen=True)
class Spacing:
    size: int | None
    """The most common step in microseconds, or None with too few bars to tell."""

    other_sizes: int = 0
    gaps: int = 0

    after_longest_gap: int | None = None
    """The row of the first bar after it."""


def measure(times: NDArray[np.int64]) -> Spacing:
    if len(times) < _FEWEST_BARS:
        return Spacing(None)
    steps = np.diff(times)
    starts = np.concatenate([[0], np.flatnonzero(steps[1:] != steps[:-1]) + 1])
    if len(starts) == 1:
        return Spacing(int(_nominal(steps[:1])[0]))
    lengths = np.diff(starts, append=len(steps))
    steps = _nominal(steps[starts])  # from here on, one for each run of equal steps
    distinct, codes = np.unique(steps, return_inverse=True)
    size = int(distinct[np.argmax(np.bincount(codes, lengths))])
    other = (steps != size) & (lengths >= _STEADY)
    # The weekend between two such stretches belongs to them.
    other[1:-1] |= other[:-2] & other[2:] & (steps[:-2] == steps[2:]) & (steps[1:-1] != size)
    breaks = np.flatnonzero((steps > 1.5 * size) & ~other)
    breaks = breaks[~_are_closures(times, starts[breaks] + 1, steps[breaks], size)]
    longest = int(starts[breaks[np.argmax(steps[breaks])]]) + 1 if len(breaks) else None
    return Spacing(size, int(lengths[other].sum()), int(lengths[breaks].sum()), longest)


def describe(size: int | None) -> str:
    if size is None:
        return "unknown"
    name, unit = next(((name, unit) for name, unit in _UNITS if size % unit == 0), ("millisecond", 1000))
    return f"{size / unit:g} {name}{'' if size == unit else 's'}"


def _nominal(steps: NDArray[np.int64]) -> NDArray[np.int64]:
    """A day is 23 or 25 hours when the clocks change, and months differ."""
    steps = np.where(np.abs(steps - DAY) <= HOUR, DAY, steps)
    return np.where((steps >= 28 * DAY - HOUR) & (steps <= 31 * DAY + HOUR), 30 * DAY, steps)


def _are_closures(
    times: NDArray[np.int64], rows: NDArray[np.intp], steps: NDArray[np.int64], size: int
) -> NDArray[np.bool_]:
    """Nights, lunch breaks and weekends: short breaks after which trading starts at one of its usual times."""
    short = steps <= _LONG_WEEKEND
    if size >= DAY:
        weekdays = (times[:1000] // DAY + 3) % 7
        return short & (len(np.unique(weekdays)) < 7)
    _, codes, counts = np.unique(times[rows] % DAY, return_inverse=True, return_counts=True)
    usual = max(2, (times[-1] - times[0]) / (28 * DAY), len(rows) / 50)
    closures: NDArray[np.bool_] = short & (counts[codes] >= usual)
    return closures


def longest_pause(calendar: Times) -> float:
    """In seconds, between any two neighbouring times of the last year."""
    recent = calendar[max(0, int(np.searchsorted(calendar, calendar[-1] - PAST_YEAR)) - 1) :]
    return float((np.diff(recent) / np.timedelta64(1, "s")).max(initial=0))


def overdue_by(last: datetime, pause: float, now: datetime) -> timedelta:
    """Above zero once the next bar is later than the longest pause explains."""
    return now - last - timedelta(seconds=pause) - _GRACE


def stale_warning(newest: datetime, pause: float) -> str | None:
    if overdue_by(newest, pause, datetime.now()) <= timedelta(0):
        return None
    return (
        f"The data is stale: its newest bar is from {format_time(newest)}, longer ago than any pause in its "
        "last year. Check whatever updates data.path."
    )
