"""Bars whose stamps are a day off.

Daily bars may be stamped with their market's midnight in UTC, which east of Greenwich is on the day before. Night
sessions may be dated by the trading day they belong to, which starts the evening before.
"""

import numpy as np
from numpy.typing import NDArray

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.data.times import DAY, HOUR, MINUTE
from stagetune.training.forecasting.data.zones import converted

Micros = NDArray[np.int64]
_MIDNIGHTS = [*range(11 * HOUR, DAY, HOUR), 18 * HOUR + 30 * MINUTE]  # from New Zealand's to Europe's, and India's
_NOON, _FX_OPEN, _EVENING = 12 * HOUR, 17 * HOUR, 18 * HOUR
_EARLIEST_EVENING = 15 * HOUR
_MORNING = 6 * HOUR


def are_midnights_in_utc(times: Micros, zone: str) -> bool:
    """Whether times written without a zone are, if they are in UTC, the midnights of `zone`."""
    return _are_days_apart(times) and not (converted(times, 0, zone) % DAY).any()


def trading_dates(times: Micros, zone: str | None, symbol: str) -> Micros | None:
    """The dates, if `times` on the clock of `zone` are such stamps.

    The evidence is a week that starts a day early, on Sunday. Some markets do keep that week, but none stamps its bars
    on the hour after noon in UTC, or in the evening on its own clock.
    """
    if not _are_days_apart(times) or not (stamped := times % DAY != 0).any():
        return None
    written = times[stamped]
    clocks = np.unique((written if zone in (None, "UTC") else converted(written, str(zone), "UTC")) % DAY)
    is_midnight = np.ptp(clocks) <= HOUR and np.isin(clocks, _MIDNIGHTS).all() and not (clocks == _NOON).all()
    is_evening = (written % DAY >= _EVENING).all() and not (clocks % HOUR).any()
    if not (is_midnight or is_evening) or not _start_a_day_early(days := written // DAY):
        return None
    if zone is None and not is_evening and clocks[-1] < _EVENING:
        if clocks[-1] == _FX_OPEN:
            return None
        raise InputError(
            f"the bars run from Sunday to Thursday at {clocks[0] // HOUR}:00, which could be the market's own time,"
            " or its midnight in UTC on the day before",
            place=symbol,
            fix="set data.timezone to the market's zone, such as Asia/Tokyo or Asia/Riyadh",
        )
    dates = times.copy()
    dates[stamped] = (days + 1) * DAY
    return dates


def _are_days_apart(times: Micros) -> bool:
    return len(times) > 1 and not 0 < abs(times[1] - times[0]) < DAY - HOUR


def _start_a_day_early(days: Micros) -> bool:
    """On Sunday, or on Saturday where the week is from Sunday to Thursday. Months then start on a last day."""
    *_, thursdays, fridays, saturdays, sundays = np.bincount((days + 3) % 7, minlength=7)
    next_days = (days + 1).view("M8[D]")
    are_months = (next_days == next_days.astype("M8[M]")).all() and saturdays + sundays > 0
    return bool(sundays > 10 * (fridays + saturdays) or saturdays > 10 * (thursdays + fridays) or are_months)


def true_times(times: Micros) -> Micros:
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
    moved: Micros = days * DAY + clocks
    return moved


def _evening(times: Micros) -> int | None:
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
