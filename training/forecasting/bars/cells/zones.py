"""Moving times to another zone's clock."""

import numpy as np
from numpy.typing import NDArray

from stagetune.training.forecasting.bars.cells.dates import HOUR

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
