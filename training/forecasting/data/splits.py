"""Where the validation and test splits start. The times are the same for every symbol."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from stagetune.training.forecasting.data.spans import SPAN, span_before
from stagetune.training.forecasting.data.times import Times

AUTO_SHARE = 0.1
AUTO_HORIZONS = 30
_MERGE_ROWS = 1_000_000


def trading_calendar(series: Sequence[Times]) -> Times:
    """Every time at which some symbol has a bar, in order. Merged in pieces, so memory follows the result."""
    pieces: list[Times] = []
    waiting = 0
    for times in series:
        pieces.append(times)
        waiting += len(times)
        if waiting > max(_MERGE_ROWS, 2 * len(pieces[0])):
            pieces, waiting = [_merged(pieces)], 0
    return _merged(pieces)


def _merged(pieces: Sequence[Times]) -> Times:
    times = np.sort(np.concatenate(pieces), kind="stable")  # quick on sorted runs
    distinct: Times = np.concatenate([times[:1], times[1:][times[1:] != times[:-1]]])
    return distinct


def split_starts(
    series: Sequence[Times], calendar: Times, validation: float | str, test: float | str, horizon: int
) -> tuple[int, int]:
    """Places in the calendar. Each split is measured back from where the next one starts."""
    auto = _auto_length(series, calendar, horizon)
    test_start = _start(test, calendar, len(calendar), auto)
    return _start(validation, calendar, test_start, auto), test_start


def _auto_length(series: Sequence[Times], calendar: Times, horizon: int) -> int:
    tenth = max(1, round(AUTO_SHARE * len(calendar)))
    # Symbols that trade at different times make the calendar denser than any of them.
    busiest = max(len(times) - int(np.searchsorted(times, calendar[-tenth])) for times in series)
    return min(tenth, round(AUTO_HORIZONS * horizon * tenth / busiest))


def _start(size: float | str, calendar: Times, end: int, auto: int) -> int:
    if not isinstance(size, str):
        return max(0, end - round(size * len(calendar)))
    if size == "auto" or end == 0:
        return max(0, end - auto)
    if SPAN.fullmatch(size):
        return span_start(calendar[:end], size)
    return int((pd.DatetimeIndex(calendar[:end]) < pd.Timestamp(size)).sum())


def span_start(calendar: Times, span: str | None) -> int:
    """The place where the calendar's last `span` starts. Without a span, that is all of it."""
    if not span or not len(calendar):
        return 0
    return int(np.searchsorted(calendar, np.datetime64(span_before(calendar[-1].item(), span), "us"), side="right"))
