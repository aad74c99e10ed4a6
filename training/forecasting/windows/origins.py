"""The (symbol, time) pairs from which held-out forecasts are made. They depend on the data alone, never on a model."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from stagetune.training.engine.randomness import Ids, uniform
from stagetune.training.forecasting.bars.arrays import Bars
from stagetune.training.forecasting.windows.index import WindowIndex, index_file
from stagetune.training.forecasting.windows.splits import Times, trading_calendar
from stagetune.training.pipeline.scores import SplitName

CLOSE = 3
_FEWEST_DATES = 40  # the test needs many dates more than it needs many symbols on each


@dataclass(frozen=True)
class Origins:
    """In order of time. An origin is the last bar that a forecast sees; it and the horizon lie inside the split."""

    rows: Ids
    symbols: Ids
    times: Times

    places: Ids
    """In the split's calendar."""

    reach: int
    """How many places of the calendar a horizon spans."""


def scorable_rows(bars: Bars, index: Ids, lookbacks: Sequence[int], horizon: int) -> Iterator[Ids]:
    """For each symbol of the shortest lookback's index, the origins around which returns exist and are not all zero."""
    for offset, (start, count) in zip(bars.offsets, index, strict=False):
        rows = start + lookbacks[0] + np.arange(count)
        if count:
            first = max(offset, rows[0] + 1 - lookbacks[-1])
            closes = bars.values[first : rows[-1] + horizon + 1, CLOSE]
            unusable = np.concatenate([[0], np.cumsum(closes <= 0)])
            moves = np.concatenate([[0], np.cumsum(np.diff(closes) != 0)])
            at = rows - first
            since = np.maximum(0, at + 1 - lookbacks[-1])
            rows = rows[(unusable[at + horizon + 1] == unusable[since]) & (moves[at] > moves[since])]
        yield rows


def choose_origins(bars: Bars, buckets: Path, split: SplitName, wanted: int) -> Origins:
    """Evenly spaced dates, with about as many symbols on each."""
    index = WindowIndex.read(buckets)
    shortest = np.load(index_file(buckets, split, index.lookbacks[0]))
    rows = np.concatenate(list(scorable_rows(bars, shortest, index.lookbacks, index.horizon)))
    dates, date_of = np.unique(bars.times[rows], return_inverse=True)
    date_count = min(len(dates), wanted, max(_FEWEST_DATES, math.ceil(wanted * len(dates) / len(rows))))
    on_chosen_date = np.isin(date_of, np.linspace(0, len(dates) - 1, date_count).round())
    rows, date_of = rows[on_chosen_date], date_of[on_chosen_date]

    by_date = np.lexsort((uniform(0, rows, 1)[:, 0], date_of))
    rows, date_of = rows[by_date], date_of[by_date]
    turn = np.arange(len(rows)) - np.searchsorted(date_of, date_of)
    rows = rows[np.lexsort((uniform(1, date_of, 1)[:, 0], turn))[:wanted]]
    rows = rows[np.lexsort((rows, bars.times[rows]))]

    inside = shortest[shortest[:, 1] > 0] + [index.lookbacks[0], index.horizon]
    calendar = trading_calendar([bars.times[first : first + count] for first, count in inside])
    places = np.searchsorted(calendar, bars.times[rows])
    spans = np.searchsorted(calendar, bars.times[rows + index.horizon]) - places
    symbols = np.searchsorted(bars.offsets, rows, side="right") - 1
    return Origins(rows, symbols, bars.times[rows], places, math.ceil(np.median(spans)))


def typical_move(closes: NDArray[np.floating]) -> float:
    """The root mean square of the one-bar returns, as a price at the last close: the trailing volatility."""
    closes = closes.astype(np.float64)
    moves = np.diff(closes) * (closes[-1] / closes[:-1] if closes.min() > 0 else 1)
    return float(np.sqrt(np.mean(moves**2)))
