"""Moving times to another zone's clock."""

import re
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
from numpy.typing import NDArray

from stagetune.training.forecasting.data.times import HOUR, MINUTE

# CST, IST and BST each name several zones, so they are not here.
_HOURS = {"UTC": 0, "GMT": 0, "EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "MSK": 3}
_HOURS |= {"CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "HKT": 8, "SGT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11}
_REGIONS = {"ET": "America/New_York", "CT": "America/Chicago", "PT": "America/Los_Angeles"}


def converted(times: NDArray[np.int64], zone: int | str, target: str) -> NDArray[np.int64]:
    """From the clock of `zone` (an offset in microseconds, or a name) to that of `target`. LookupError if unknown."""
    import pandas as pd

    clock = pd.DatetimeIndex(times.view("M8[us]"))
    if isinstance(zone, str) and zone not in _HOURS:
        summer = np.ones(len(times), dtype=bool)
        instants = clock.tz_localize(_REGIONS.get(zone, zone), ambiguous=summer, nonexistent="shift_forward")
    else:
        offset = _HOURS[zone] * HOUR if isinstance(zone, str) else zone
        instants = (clock - np.timedelta64(offset, "us")).tz_localize("UTC")
    return np.array(instants.tz_convert(target).tz_localize(None), dtype="M8[us]").view(np.int64)


def settled(zone: int | str | None) -> int | str | None:
    """An offset, the name of a region, or None where it is unknown."""
    if not isinstance(zone, str):
        return zone
    if zone in _HOURS:
        return _HOURS[zone] * HOUR
    if offset := re.fullmatch(r"([+-])(\d\d):(\d\d)", zone):  # as Arrow names one
        return int(offset[1] + offset[2]) * HOUR + int(offset[1] + offset[3]) * MINUTE
    try:
        return ZoneInfo(_REGIONS.get(zone, zone)).key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        return None


def offsets_in(times: NDArray[np.int64], zone: int | str | None) -> NDArray[np.float64]:
    """How far the clock of a settled `zone` is ahead of UTC at each of its times. NaN without one."""
    if isinstance(zone, str):
        return (times - converted(times, zone, "UTC")).astype(np.float64)
    return np.full(len(times), np.nan if zone is None else zone, np.float64)
