"""A forecast's snapshot is its last few bars. Set against today's, they tell a correction from a restatement.

A split or a dividend restates every earlier bar by one factor, and changes no forecast of returns. A correction changes
some bars and leaves the others.
"""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stagetune.training.forecasting.data.bars import VALUE
from stagetune.training.forecasting.data.jumps import SPLIT_JUMP, leaps
from stagetune.training.forecasting.data.series import CLOSE, VOLUME, Floats, Rows, Series

SNAPSHOT = "basis"  # the column that keeps them
SAME = 1e-5  # a vendor's adjusted prices differ in the last digits from one download to the next
ROUNDING = 0.01  # restated prices are rounded again, often to cents
_LARGEST_DIVIDEND = 0.1
_WRONG_VOLUME = 1.5  # about as far as a usual bar is from the one before
SNAPSHOT_BARS = 8
_COLUMNS = VOLUME + 1  # the prices and the volume; an amount is often worked out from them


def snapshots_at(series: Series, origins: Rows) -> Floats:
    """[origin, bar, column]. NaN before the series starts."""
    window = origins[:, None] + np.arange(1 - SNAPSHOT_BARS, 1)
    return np.where((window >= 0)[..., None], series.values[window.clip(0), :_COLUMNS], np.nan)


def ends_of(series: Iterable[Series]) -> pd.DataFrame:
    """The `origin`, `last_close` and snapshot of each symbol's next forecast, which needs two bars."""
    rows = [
        (own.symbol, own.end, own.close[-1], snapshots_at(own, np.array([len(own) - 1])).astype(VALUE).tobytes())
        for own in series
        if len(own) > 1
    ]
    return pd.DataFrame(rows, columns=["symbol", "origin", "last_close", SNAPSHOT]).astype({"origin": "datetime64[us]"})


def with_snapshots(table: pd.DataFrame, ends: pd.DataFrame) -> pd.DataFrame:
    """From `ends_of`. Each is kept on the first step of its forecast."""
    return table.merge(ends[["symbol", SNAPSHOT]].assign(step=1), "left", on=["symbol", "step"])


def unpacked(cells: "pd.Series[bytes]") -> Floats:
    return np.frombuffer(b"".join(cells), VALUE).reshape(len(cells), SNAPSHOT_BARS, _COLUMNS)


def has_changed(then: Floats, now: Floats) -> NDArray[np.bool_]:
    """For each origin of two [origin, bar, column]: whether any value differs, other than by a restatement."""
    scale = _scale(then, now)
    tolerance = np.where(np.abs(scale - 1) <= SAME, SAME, ROUNDING)
    return np.asarray((np.abs(now - then * scale) > tolerance * np.abs(now)).any(axis=(1, 2)))


def correction_of(then: Floats, now: Floats) -> Floats:
    """For each origin: its close over the one that it was thought to have, on one scale. 1 unless it was corrected."""
    scale, ratios = _scale(then, now)[:, 0, CLOSE], _ratios(then[:, -1], now[:, -1])
    correction = ratios[:, CLOSE] / scale
    is_kept = np.abs(ratios[:, CLOSE] - 1) <= SAME
    # Where prices as traded have since been adjusted, the bars before a dividend shrink more than those after it.
    is_whole = np.abs(ratios[:, 0] / ratios[:, CLOSE] - 1) <= ROUNDING / 10
    is_restated = (correction > 1 - ROUNDING) & (correction < 1 + np.where(is_whole, _LARGEST_DIVIDEND, ROUNDING))
    is_restated &= np.abs(scale - 1) > SAME
    return np.where(is_kept | is_restated | np.isnan(correction), 1, correction)


def volume_factor_of(then: Floats, now: Floats) -> Floats:
    """For each origin: what its volumes have been restated by. NaN if its own has been corrected by much."""
    ratios = _ratios(then, now)
    # Bars from before a split that has since been adjusted for were on another scale than the origin.
    volumes = np.where(leaps(ratios[..., CLOSE], ratios[:, -1:, CLOSE], SPLIT_JUMP), np.nan, ratios[..., VOLUME])
    earlier, own = pd.DataFrame(volumes[:, :-1]).median(axis=1), pd.Series(volumes[:, -1])
    factors: Floats = earlier.fillna(own).fillna(1).to_numpy()
    was, is_now = factors * then[:, -1, VOLUME], now[:, -1, VOLUME]
    return np.where(np.maximum(was, is_now) > _WRONG_VOLUME * np.minimum(was, is_now), np.nan, factors)


def _scale(then: Floats, now: Floats) -> Floats:
    """[origin, 1, column]: the factor that most bars before the origin have changed by."""
    ratios = _ratios(then[:, :-1], now[:, :-1])
    has_none = np.isnan(ratios).all(axis=1, keepdims=True)
    scale: Floats = np.nanmedian(np.where(has_none, 1, ratios), axis=1, keepdims=True)
    return scale


def _ratios(then: Floats, now: Floats) -> Floats:
    return np.where(now == 0, np.nan, now) / np.where(then == 0, np.nan, then)
