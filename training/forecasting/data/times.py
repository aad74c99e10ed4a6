"""Times on a symbol's local clock: their units, spans such as 6mo, and how they are shown."""

import re
from datetime import datetime, time
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import pandas as pd

Times = NDArray[np.datetime64]

SECOND = 1_000_000
MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86400 * SECOND
_UNITS = {"min": "minutes", "h": "hours", "d": "days", "w": "weeks", "mo": "months", "y": "years"}
SPAN = re.compile(rf"(\d+)\s*({'|'.join(_UNITS)})")


def format_time(when: datetime | np.datetime64) -> str:
    """A time as people write it: the start or end of a day, and zero seconds, are left out."""
    moment: datetime = np.array(when, "datetime64[us]").item()
    if moment.time() in (time.min, time.max):
        return moment.date().isoformat()
    return moment.isoformat(" ", "seconds" if moment.second else "minutes")


def span_offset(span: str, times: int = 1) -> "pd.DateOffset":
    import pandas as pd

    count, unit = SPAN.findall(span)[0]
    return pd.DateOffset(**{_UNITS[unit]: times * int(count)})


def span_before(moment: datetime, span: str) -> datetime:
    import pandas as pd

    try:
        earlier: datetime = (pd.Timestamp(moment) - span_offset(span)).to_pydatetime()
    except (OverflowError, ValueError):  # further back than a timestamp can go
        return datetime.min
    return earlier
