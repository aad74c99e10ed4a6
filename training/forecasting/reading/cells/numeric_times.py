"""Times written as numbers: epochs, whose unit pandas would have to be told, and digits such as 202402200930."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagetune.training.forecasting.data.times import DAY, FIRST_YEAR, HOUR, LAST_YEAR, MINUTE, SECOND
from stagetune.training.forecasting.reading.cells.dates import day_number

Micros = NDArray[np.int64]
UNREAD = np.iinfo(np.int64).min
"""Stands for a cell that is blank or is not a time."""

_EARLIEST, _LATEST = (np.datetime64(f"{year}", "us").astype(np.int64) for year in (FIRST_YEAR, LAST_YEAR + 1))
_CLOCK_DIGITS = {10: 2, 12: 4, 14: 6, 17: 9}  # of YYYYMMDDHH up to YYYYMMDDHHMMSSmmm


def within_range(times: Micros) -> Micros:
    if not len(times) or (times.min() >= _EARLIEST and times.max() < _LATEST):
        return times
    return np.where((times >= _EARLIEST) & (times < _LATEST), times, UNREAD)


def clock_of_digits(values: Micros, digits: int) -> Micros:
    """HH, HHMM, HHMMSS or HHMMSSmmm."""
    padded = values * 10 ** (9 - next(length for length in (2, 4, 6, 9) if digits <= length))
    hours, minutes, millis = padded // 10**7, padded // 10**5 % 100, padded % 10**5
    clocks = hours * HOUR + minutes * MINUTE + millis * 1000
    return np.where((minutes < 60) & (millis < 60_000) & (clocks <= DAY), clocks, UNREAD)


def calendar_digits(values: NDArray[Any], largest: int) -> Micros | None:
    """202402200930 and the like, or None if most are not dates, and so are epochs."""
    digits = _CLOCK_DIGITS.get(len(str(largest)))
    if digits is None or not str(largest).startswith(("19", "20")):
        return None
    dates, clocks = np.divmod(values.astype(np.int64), 10**digits)
    distinct, codes = np.unique(dates, return_inverse=True)
    days = [day_number(date // 10000, date // 100 % 100, date % 100) for date in distinct.tolist()]
    midnights = np.array([UNREAD if day is None else day * DAY for day in days], np.int64)[codes]
    clocks = clock_of_digits(clocks, digits)
    real = (midnights != UNREAD) & (clocks != UNREAD)
    return np.where(real, midnights + clocks, UNREAD) if 2 * real.sum() > np.count_nonzero(values) else None


def epochs(values: NDArray[Any], largest: int) -> Micros:
    """The size tells the unit. One column may hold several: Binance went from milliseconds to microseconds."""
    per_second = next(unit for unit in (1, 10**3, 10**6, 10**9) if largest < 10**10 * unit)
    times = _in_unit(values, per_second)
    early = np.abs(times) < 50 * DAY
    if early.any():
        times[early] = UNREAD
        for unit in (1, 10**3, 10**6):
            rows = early & (values >= 10**9 * unit) & (values < 4 * 10**9 * unit)
            times[rows] = _in_unit(values[rows], unit)
        # A history that runs through 1970 has bars on both sides of zero.
        if (values < 0).any():
            times[early] = _in_unit(values[early], per_second)
    return within_range(np.where(values == 0, UNREAD, times))


def _in_unit(values: NDArray[Any], per_second: int) -> Micros:
    if values.dtype.kind == "f":
        values, per_second = np.round(values * (1000 / per_second)).astype(np.int64), 1000
    times: Micros = values // 1000 if per_second > SECOND else values * (SECOND // per_second)
    return times
