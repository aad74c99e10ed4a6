"""Times on a symbol's local clock: their units, and how they are shown."""

from datetime import datetime

import numpy as np
from numpy.typing import NDArray

from stagetune.training.base.moments import bare
from stagetune.training.pipeline.wording import format_moment

Times = NDArray[np.datetime64]

FIRST_YEAR, LAST_YEAR = 1700, 2199
SECOND = 1_000_000
MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86400 * SECOND


def stamp(when: datetime | np.datetime64) -> np.datetime64:
    """To set against times that are on the same clock."""
    return np.datetime64(bare(when), "us") if isinstance(when, datetime) else when.astype("M8[us]")


def is_in_utc(when: datetime | np.datetime64 | None) -> bool:
    return isinstance(when, datetime) and when.tzinfo is not None


def format_time(when: datetime | np.datetime64) -> str:
    return format_moment(when if isinstance(when, datetime) else np.array(when, "datetime64[us]").item())


def without_repeats(times: Times) -> Times:
    """From [series, bar]: one row for all if they agree, as they do in most panels."""
    return times[:1] if (times == times[0]).all() else times
