"""Keeps bad prints and unexplained jumps out of scores, and out of the baselines that forecasts are held against."""

from copy import copy
from typing import cast

import numpy as np
from numpy.typing import NDArray

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.data.bars import CachedBars
from stagetune.training.forecasting.data.series import CLOSE
from stagetune.training.forecasting.data.times import format_time

Rows = NDArray[np.int64]


def refuse_jumps(rows: Rows, bars: CachedBars) -> None:
    """For those of `bars.jumps` that a result depends on, if there are any."""
    if not len(rows):
        return
    lines = [
        f"{bars.symbols[number - 1]} on {format_time(bars.times[row].item())}: "
        f"from {bars.values[row - 1, CLOSE]:,.6g} to {bars.values[row, 0]:,.6g}"
        for row, number in zip(rows, np.searchsorted(bars.offsets, rows, "right"), strict=True)
    ]
    raise InputError(
        "\n  ".join(["each of these jumps may be an unadjusted split or a real move:", *lines]),
        place="data.jumps",
        fix="set data.jumps=splits to adjust for them, or data.jumps=real to count them as returns; if there are "
        "both kinds, give the files an adjusted close and set data.jumps=real",
    )


def without_bad_prints(bars: CachedBars) -> CachedBars:
    """Each is made flat at the close before. One would widen the baselines for months, and any forecast beat them."""
    if not len(bars.bad_prints):
        return bars
    smooth = copy(bars)  # which keeps the jumps that were found
    smooth.values = np.load(cast(str, cast(np.memmap, bars.values).filename), mmap_mode="c")  # the file stays as it is
    lands = np.isin(bars.bad_prints, np.union1d(bars.offsets, bars.jumps))
    for row, has_none_before in zip(bars.bad_prints, lands, strict=True):
        smooth.values[row, : CLOSE + 1] = smooth.values[row if has_none_before else row - 1, CLOSE]
    return smooth


def any_between(rows: Rows, firsts: Rows, lasts: Rows) -> NDArray[np.bool_]:
    """For each span, ends included: whether one of the sorted `rows` lies in it."""
    return np.searchsorted(rows, firsts) < np.searchsorted(rows, lasts, "right")


def those_between(rows: Rows, firsts: Rows, lasts: Rows) -> Rows:
    """The `rows` that lie in any of the spans."""
    return rows[np.searchsorted(np.sort(firsts), rows, "right") > np.searchsorted(np.sort(lasts), rows)]
