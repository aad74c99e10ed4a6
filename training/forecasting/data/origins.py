"""The (symbol, time) pairs from which held-out forecasts are made. They depend on the data alone, never on a model."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from stagetune.training.engine.randomness import Ids, derive_seed, uniform
from stagetune.training.forecasting.data.bars import Bars, CachedBars
from stagetune.training.forecasting.data.histories import Histories
from stagetune.training.forecasting.data.index import WindowIndex, index_file
from stagetune.training.forecasting.data.series import CLOSE
from stagetune.training.forecasting.data.spacing import measure
from stagetune.training.forecasting.data.splits import trading_calendar
from stagetune.training.forecasting.data.times import stamp
from stagetune.training.forecasting.data.unbroken import unbroken_offsets
from stagetune.training.pipeline.scores import SplitName

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio, whose multiples are the most evenly spread
_FEWEST_BARS = 20  # before an origin that is trained on
_BLOCKS, _HELD_OUT_EVERY, _HORIZONS_A_BLOCK = 100, 10, 3
_FEWEST_DATES = 40  # the test needs many dates more than it needs many symbols on each


@dataclass(frozen=True)
class Origins:
    """In order of time. An origin is the last bar that a forecast sees; it and the horizon lie inside the split."""

    histories: Histories

    places: Ids
    """In the split's calendar."""

    reach: int
    """How many places of the calendar a horizon spans."""


def scorable_rows(bars: CachedBars, index: Ids, lookbacks: Sequence[int], horizon: int) -> Iterator[Ids]:
    """For each series of the shortest lookback's index, the origins around which returns exist and are not all zero."""
    for offset, (start, count) in zip(unbroken_offsets(bars), index, strict=False):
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


def choose_origins(
    bars: CachedBars, buckets: Path, split: SplitName, wanted: int, after: datetime | None = None
) -> Origins | None:
    """Evenly spread dates, with about as many symbols on each. None if the split has no origin later than `after`.

    A date's rank follows from its timestamp alone, and a symbol's from that and its name. So when the split moves on by
    a week, nearly all the origins that are still inside it are chosen again.
    """
    index = WindowIndex.read(buckets)
    shortest = np.load(index_file(buckets, split, index.lookbacks[0]))
    rows = np.concatenate(list(scorable_rows(bars, shortest, index.lookbacks, index.horizon)))
    if not len(rows := rows[bars.times_like(after)[rows] > stamp(after or datetime.min)]):
        return None
    times = bars.times_like(index.periods[split].first)
    dates, date_of = np.unique(times[rows], return_inverse=True)
    date_count = min(len(dates), wanted, max(_FEWEST_DATES, math.ceil(wanted * len(dates) / len(rows))))
    ticks = dates.view(np.int64) // (measure(dates.view(np.int64)).size or 1)
    rank = (ticks.astype(np.uint64) * _GOLDEN).argsort(kind="stable").argsort()[date_of]
    rows, rank = rows[rank < date_count], rank[rank < date_count]

    names = np.array([derive_seed(symbol) for symbol in bars.symbols])
    identities = names[np.searchsorted(bars.offsets, rows, side="right") - 1] ^ times[rows].view(np.int64)
    by_date = np.lexsort((uniform(0, identities, 1)[:, 0], rank))
    rows, rank = rows[by_date], rank[by_date]
    turn = np.arange(len(rows)) - np.searchsorted(rank, rank)
    rows = rows[np.lexsort((rank, turn))[:wanted]]
    rows = rows[np.lexsort((rows, times[rows]))]

    inside = shortest[shortest[:, 1] > 0] + [index.lookbacks[0], index.horizon]
    calendar = trading_calendar([times[first : first + count] for first, count in inside])
    places = np.searchsorted(calendar, times[rows])
    spans = np.searchsorted(calendar, times[rows + index.horizon]) - places
    numbers, series = np.searchsorted(bars.offsets, rows, side="right") - 1, list(bars)
    future = bars.times[rows[:, None] + np.arange(1, index.horizon + 1)]
    histories = Histories([series[number] for number in numbers], rows - bars.offsets[numbers], future)
    return Origins(histories, places, math.ceil(np.median(spans)))


def training_origins(bars: Bars, index: WindowIndex, since: datetime, until: datetime, most: int) -> Histories:
    """Origins whose horizon lies in the period and crosses no jump. If there are over `most`, an even share."""
    series, rows = [], []
    for own in bars:
        first, end = own.count_before(since), own.count_until(until)
        for start, stop in pairwise([0, *own.breaks.jumps.tolist(), len(own)]):
            rows.append(
                np.arange(max(start, first) + min(index.lookbacks[0], _FEWEST_BARS) - 1, min(stop, end) - index.horizon)
            )
            series.append(own)
    # By a draw for each time, so that a symbol keeps its company, and no time of day is passed over.
    share = most / max(1, sum(map(len, rows)))
    rows = [
        own[uniform(0, each.times[own].view(np.int64), 1)[:, 0] < share] for each, own in zip(series, rows, strict=True)
    ]
    parts = [Histories.within(each, own, index.horizon) for each, own in zip(series, rows, strict=True)]
    return Histories.joining(parts)


def split_by_dates(histories: Histories) -> tuple[Ids, Ids]:
    """The places to train on, and those that choose a checkpoint: a tenth, in blocks of dates spread over the period.

    Origins whose horizon reaches into or out of such a block are in neither. With too few, all are in both.
    """
    dates, places = np.unique(histories.origins, return_inverse=True)
    ends = np.searchsorted(dates, histories.future[:, -1]).clip(max=len(dates) - 1)
    length = max(len(dates) // _BLOCKS, _HORIZONS_A_BLOCK * int(np.median(ends - places)), 1)
    length = min(length, len(dates) // _HELD_OUT_EVERY or 1)
    begins, finishes = ((len(dates) - 1 - each) // length % _HELD_OUT_EVERY == 0 for each in (places, ends))
    trained, held_out = np.flatnonzero(~begins & ~finishes), np.flatnonzero(begins & finishes)
    return (trained, held_out) if len(trained) and len(held_out) else (np.arange(len(places)),) * 2


def typical_move(closes: NDArray[np.floating]) -> float:
    """The root mean square of the one-bar returns, as a price at the last close: the trailing volatility."""
    closes = closes.astype(np.float64)
    moves = np.diff(closes) * (closes[-1] / closes[:-1] if closes.min() > 0 else 1)
    return float(np.sqrt(np.mean(moves**2)))
