"""Times on a symbol's local clock: their units, and how they are shown."""

from datetime import datetime, time

import numpy as np
from numpy.typing import NDArray

Times = NDArray[np.datetime64]

SECOND = 1_000_000
MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86400 * SECOND


def format_time(when: datetime | np.datetime64) -> str:
    """A time as people write it: the start or end of a day, and zero seconds, are left out."""
    moment: datetime = np.array(when, "datetime64[us]").item()
    if moment.time() in (time.min, time.max):
        return moment.date().isoformat()
    return moment.isoformat(" ", "seconds" if moment.second else "minutes")
