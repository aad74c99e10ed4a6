"""Daily bars stamped with their market's midnight in UTC, which east of Greenwich is on the day before."""

import numpy as np
from numpy.typing import NDArray

from stagetune.training.forecasting.bars.cells.dates import DAY, HOUR, MINUTE
from stagetune.training.forecasting.bars.cells.zones import converted

Micros = NDArray[np.int64]
_FRIDAY, _SUNDAY = 4, 6
_MIDNIGHTS = [*range(11 * HOUR, DAY, HOUR), 18 * HOUR + 30 * MINUTE]  # from New Zealand's to Europe's, and India's
_NOON, _NIGHT = 12 * HOUR, 21 * HOUR


def trading_dates(times: Micros, zone: str | None) -> tuple[Micros, Micros] | None:
    """The dates, and how far each is ahead of UTC, if `times` on the clock of `zone` are such stamps.

    The evidence is a week that runs from Sunday to Thursday. Some markets do keep that week, but none stamps its bars
    on the hour after noon in UTC, or at night on its own clock.
    """
    first = np.unique(times[:50])
    if len(first) < 2 or np.diff(first).min() < DAY - HOUR or not (stamped := times % DAY != 0).any():
        return None
    instants = times[stamped] if zone in (None, "UTC") else converted(times[stamped], str(zone), "UTC")
    clocks = np.unique(instants % DAY)
    if len(clocks) > 2 or not np.isin(clocks, _MIDNIGHTS).all() or (clocks == _NOON).all():
        return None
    if zone is None and clocks[0] < _NIGHT:
        return None
    days = instants // DAY
    weekdays = (days + 3) % 7
    ends_week = np.count_nonzero((weekdays >= _FRIDAY) & (weekdays < _SUNDAY))
    next_days = (days + 1).view("M8[D]")
    are_months = (next_days == next_days.astype("M8[M]")).all() and (weekdays > _FRIDAY).any()
    if np.count_nonzero(weekdays == _SUNDAY) <= 10 * ends_week and not are_months:
        return None
    dates, offsets = times.copy(), np.full(len(times), DAY - clocks[-1])
    dates[stamped], offsets[stamped] = (days + 1) * DAY, DAY - instants % DAY
    return dates, offsets
