"""The windows of a refit: those that a model has not learnt from, and as many older ones, against forgetting."""

import math
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import numpy as np

from stagetune.training.engine.randomness import Ids
from stagetune.training.forecasting.data.bars import CachedBars
from stagetune.training.forecasting.data.index import Period, WindowIndex, index_file
from stagetune.training.forecasting.data.spans import span_before
from stagetune.training.forecasting.data.times import stamp
from stagetune.training.forecasting.data.unbroken import unbroken_offsets


def index_newest(
    bars: CachedBars, splits: WindowIndex, learnt: datetime, share: float, span: str | None, folder: Path
) -> bool:
    """Indexes `share` of the windows that end after `learnt`, each symbol's last among them. False if there is none.

    No window reaches further back than `span` from the newest bar, or crosses an unexplained jump. The new windows
    stand in for a validation split.
    """
    bounds = span_before(bars.end, span) if span else datetime.min, learnt
    unbroken, times = unbroken_offsets(bars), bars.times_like(bars.end)
    folder.mkdir()
    ends: list[datetime] = []
    for lookback in splits.lookbacks:
        reach = lookback + splits.horizon
        new, old = [], []
        for offset, end in pairwise(unbroken):
            first, unseen = (
                offset + np.searchsorted(bars.times_like(it)[offset:end], stamp(it), "right") for it in bounds
            )
            starts = range(max(first, unseen - reach), end - reach)
            count = math.ceil(share * len(starts))
            new.append(_spread(starts, count))
            old.append(_spread(range(first, unseen - reach), count))
            ends += [bars.moment(times[end - 1])] if count else []
        np.save(index_file(folder, "train", lookback), _singly(new + old))
        np.save(index_file(folder, "validation", lookback), _singly(new))
    if ends:
        period = Period(first=learnt, last=max(ends), bars=0, windows={})
        splits.model_copy(update={"periods": {"train": period, "validation": period}}).write(folder)
    return bool(ends)


def _spread(starts: range, count: int) -> Ids:
    """Evenly, counting back from the last."""
    count = min(count, len(starts))
    return starts.stop - 1 - np.arange(count) * len(starts) // max(1, count)


def _singly(starts: list[Ids]) -> Ids:
    """As an index whose every row is one window."""
    rows = np.concatenate(starts)
    return np.stack([rows, np.ones_like(rows)], 1)
