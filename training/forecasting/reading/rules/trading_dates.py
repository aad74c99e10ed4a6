"""Daily bars stamped with their market's midnight in UTC, which east of Greenwich is on the day before."""

import numpy as np
from numpy.typing import NDArray

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.data.times import DAY, HOUR, MINUTE
from stagetune.training.forecasting.data.zones import converted

Micros = NDArray[np.int64]
_MIDNIGHTS = [*range(11 * HOUR, DAY, HOUR), 18 * HOUR + 30 * MINUTE]  # from New Zealand's to Europe's, and India's
_NOON, _FX_OPEN, _EVENING = 12 * HOUR, 17 * HOUR, 18 * HOUR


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
