"""When a symbol's bars are: their instants, their size, and the trading day of each."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stagetune.training.engine.randomness import Ids
from stagetune.training.forecasting.bars.arrays import Bars
from stagetune.training.forecasting.bars.cells.dates import DAY, HOUR, MINUTE
from stagetune.training.forecasting.windows.splits import Times

Days = NDArray[np.int64]
_SATURDAY = 5
_CLEARLY_FEWER = 0.1  # of all bars; one day of a week of five is 0.2


def rows_by_symbol(table: pd.DataFrame, bars: Bars) -> Iterator[tuple[int, Ids]]:
    """The number of each symbol that has bars, and its rows in the table."""
    rows = table.groupby("symbol", observed=True).indices
    return ((number, np.asarray(rows[symbol])) for number, symbol in enumerate(bars.symbols) if symbol in rows)


def places_in(times: Times, wanted: Times) -> Ids:
    """-1 for those that are not there."""
    if not len(times):
        return np.full(wanted.shape, -1)
    places = np.searchsorted(times, wanted).clip(max=len(times) - 1)
    return np.where(times[places] == wanted, places, -1)


def times_of(bars: Bars, number: int) -> Times:
    return np.asarray(bars.times[bars.offsets[number] : bars.offsets[number + 1]])


def instants_of(bars: Bars, number: int) -> Times:
    """A symbol's times in UTC, or as they are written if they have no zone."""
    times, clock = times_of(bars, number), bars.clocks[number]
    return clock.to_utc(times) if clock else times


def bar_size(times: Times) -> int:
    """In microseconds. The short steps tell it, since nights, halts and thin trading only make long ones."""
    steps = np.diff(times.view(np.int64))
    return int(np.quantile(steps, 0.1, method="higher")) if len(steps) else DAY


def is_intraday(size: int) -> bool:
    return size < DAY - HOUR


def is_weekend(days: Days) -> NDArray[np.bool_]:
    return (days + 3) % 7 >= _SATURDAY


def trading_days(instants: Times) -> Days:
    """Of one symbol's daily bars, in days since 1970.

    Midnight in Berlin is 23:00 of the day before in UTC, and a close in New York may be stamped on the day after.
    The weekends show which it is. A market without them stamps the start of its day, if on a whole half hour.
    """
    micros = instants.view(np.int64)
    clocks, counts = np.unique(micros % DAY, return_counts=True)
    usual = int(clocks[counts.argmax()])
    days: Days = (micros - usual + DAY // 2) // DAY
    if (np.diff(days) == 0).any():  # stamped at all hours
        return micros // DAY
    shift = 1 if usual >= 10 * HOUR else -1
    here, there = is_weekend(days).mean(), is_weekend(days + shift).mean()
    never_closes = len(np.unique(days % 7)) == 7 and min(here, there) > 0.2
    moves = shift > 0 and usual % (30 * MINUTE) == 0 if never_closes else there < here - _CLEARLY_FEWER
    return days + shift * int(moves)
