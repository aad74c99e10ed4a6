"""Night sessions that are dated by the trading day they belong to, which starts the evening before."""

import numpy as np
from numpy.typing import NDArray

from stagetune.training.forecasting.data.times import DAY, HOUR

_EARLIEST_EVENING = 15 * HOUR
_MORNING = 6 * HOUR


def true_times(times: NDArray[np.int64]) -> NDArray[np.int64]:
    """`times` are in the file's order, which is the evidence: a date's evening comes before its morning."""
    falls = np.count_nonzero(times[1:] < times[:-1])
    if falls in (0, len(times) - 1):
        return times
    evening = _evening(times[::-1] if 2 * falls > len(times) else times)
    if evening is None:
        return times
    days, clocks = np.divmod(times, DAY)
    dates = days.view("M8[D]")
    every_day = not np.is_busday(dates[clocks >= _MORNING]).all()
    before = days - 1 if every_day else np.busday_offset(dates, -1, roll="forward").view(np.int64)
    # What follows midnight belongs to the same night: for a Monday, that is on Saturday.
    days = np.where(clocks >= evening, before, np.where(clocks < _MORNING, before + 1, days))
    moved: NDArray[np.int64] = days * DAY + clocks
    return moved


def _evening(times: NDArray[np.int64]) -> int | None:
    """The time of day at which a trading day starts, if most dates that have an evening start with it."""
    days, clocks = np.divmod(times, DAY)
    is_same_day = days[1:] == days[:-1]
    starts = np.flatnonzero(np.append(True, ~is_same_day))
    falls = np.add.reduceat(np.append(is_same_day & (times[1:] < times[:-1]), False).astype(np.int64), starts)
    opening, closing = clocks[starts], clocks[np.append(starts[1:], len(times)) - 1]
    wraps = (falls == 1) & (opening >= _EARLIEST_EVENING) & (closing < opening)
    if 3 * np.count_nonzero(wraps) <= np.count_nonzero(times[1:] < times[:-1]):  # rows in no order at all
        return None
    evening = int(opening[wraps].min())
    ends_in_evening = (closing >= evening) & (opening < evening)
    return evening if np.count_nonzero(wraps) > np.count_nonzero(ends_in_evening | (falls > 1)) else None
