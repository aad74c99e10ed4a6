"""Spans of time such as 6mo. Configs are checked with them, so pandas is imported late."""

import re
from datetime import datetime
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

_UNITS = {"min": "minutes", "h": "hours", "d": "days", "w": "weeks", "mo": "months", "y": "years"}
SPAN = re.compile(rf"(\d+)\s*({'|'.join(_UNITS)})")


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
