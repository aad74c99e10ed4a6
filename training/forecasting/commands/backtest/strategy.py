"""From forecasts to weights. Nothing here sees a price."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.commands.tables.reading import SIGNAL
from stagetune.training.forecasting.data.series import Floats


def ranks_by_signal(forecasts: pd.DataFrame) -> bool:
    """Or else by the median's return."""
    if SIGNAL in forecasts and forecasts[SIGNAL].notna().any():
        return True
    if not {"step", "last_close", "close_q50"} <= set(forecasts):
        fix = f"give every file a {SIGNAL}, or every file step, last_close and close_q50"
        raise InputError("there is nothing to rank the symbols by", place="forecasts", fix=fix)
    return False


def scores_of(forecasts: pd.DataFrame, bars_held: int | None) -> pd.DataFrame:
    """A `score` for each `symbol` and `origin`, from the step nearest to `bars_held`. Of two, the first counts."""
    if ranks_by_signal(forecasts):
        rows = forecasts.assign(score=forecasts[SIGNAL]).dropna(subset="score")
    else:  # returns, since a difference of prices would rank the dearest symbols first
        rows = forecasts[forecasts["last_close"] > 0]
        rows = rows.assign(score=(rows["close_q50"] / rows["last_close"] - 1).round(12))  # or rounding would break ties
    if bars_held and "step" in rows:
        rows = rows.iloc[np.argsort((rows["step"] - bars_held).abs().to_numpy(), kind="stable")]
    return rows.drop_duplicates(["symbol", "origin"])[["symbol", "origin", "score"]].sort_values(["origin", "symbol"])


@dataclass(frozen=True)
class Rule:
    top: int | None
    """None for a single symbol, which the sign of its signal decides."""

    bottom: int

    def weights(self, signal: Floats) -> Floats:
        """The longs add up to 1, and the shorts to -1. `signal` is NaN for a symbol without a forecast."""
        if self.top is None:
            return np.sign(signal).clip(-self.bottom, 1)
        top, bottom, ranked = self.top, self.bottom, np.count_nonzero(~np.isnan(signal))
        if top and bottom and top + bottom > ranked:
            top = max(1, int(ranked * top // (top + bottom)))
            bottom = int(ranked) - top
        weights: Floats = highest(signal, top) - highest(-signal, bottom)
        return weights


def highest(signal: Floats, count: int) -> Floats:
    """Equal weights. Symbols that tie for the last places share them, so that no name's spelling decides."""
    if not len(ranked := -np.sort(-signal[~np.isnan(signal)])[:count]):
        return np.zeros(len(signal))
    above, tied = signal > ranked[-1], signal == ranked[-1]
    weights: Floats = (above + tied * (len(ranked) - above.sum()) / tied.sum()) / len(ranked)
    return weights


def equal_weight(signal: Floats) -> Floats:
    return highest(signal, len(signal))
