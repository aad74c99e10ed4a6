"""Daily bars stamped with their market's midnight in UTC, which east of Greenwich is on the day before."""

import numpy as np
from numpy.typing import NDArray

from stagetune.training.forecasting.bars.cells.dates import DAY, HOUR, MINUTE
from stagetune.training.forecasting.bars.cells.zones import converted

Micros = NDArray[np.int64]
_FRIDAY, _SUNDAY = 4, 6
_MIDNIGHTS = [*range(11 * HOUR, DAY, HOUR), 18 * HOUR + 30 * MINUTE]  # from New Zealand's to Europe's, and India's
_NOON, _EVENING = 12 * HOUR, 18 * HOUR


def trading_dates(times: Micros, zone: str | None) -> Micros | None:
    """The dates, if `times` on the clock of `zone` are such stamps.

    The evidence is a week that runs from Sunday to Thursday. Some markets do keep that week, but none stamps its bars
    on the hour after noon in UTC, or in the evening on its own clock.
    """
    if len(times) < 2 or 0 < abs(times[1] - times[0]) < DAY - HOUR or not (stamped := times % DAY != 0).any():
        return None
    instants = times[stamped] if zone in (None, "UTC") else converted(times[stamped], str(zone), "UTC")
    clocks = np.unique(instants % DAY)
    if clocks[-1] - clocks[0] > HOUR or not np.isin(clocks, _MIDNIGHTS).all() or (clocks == _NOON).all():
        return None
    if zone is None and clocks[-1] < _EVENING:
        return None
    days = instants // DAY
    weekdays = (days + 3) % 7
    ends_week = np.count_nonzero((weekdays >= _FRIDAY) & (weekdays < _SUNDAY))
    next_days = (days + 1).view("M8[D]")
    are_months = (next_days == next_days.astype("M8[M]")).all() and (weekdays > _FRIDAY).any()
    if np.count_nonzero(weekdays == _SUNDAY) <= 10 * ends_week and not are_months:
        return None
    dates = times.copy()
    dates[stamped] = (days + 1) * DAY
    return dates
