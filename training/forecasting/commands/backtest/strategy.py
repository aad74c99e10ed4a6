"""From forecasts to weights. Nothing here sees a price."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.commands.backtest.performance import MOST_COST_BPS
from stagetune.training.forecasting.commands.tables.reading import SIGNAL
from stagetune.training.forecasting.data.series import Floats
from stagetune.training.forecasting.reading.summary import counted

_MOST_BARS = 1_000_000
_MOST_BORROW_BPS = 100_000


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


@dataclass(frozen=True)
class Options:
    """What a back-test is asked to do."""

    top: int | None
    bottom: int
    rebalance: int | None
    cost_bps: float
    borrow_bps: float
    trust_signal: bool = False

    def __post_init__(self) -> None:
        counts = {
            "--top": (self.top, 0 if self.bottom else 1),
            "--bottom": (self.bottom, 0),
            "--rebalance": (self.rebalance, 1),
        }
        for option, (count, least) in counts.items():
            if count is not None and not (least <= count <= _MOST_BARS and count == int(count)):
                fix = f"give a whole number from {least} to {_MOST_BARS:,}"
                raise InputError(f"{count} does not work here", place=option, fix=fix)
        costs = {
            "--cost-bps": (self.cost_bps, MOST_COST_BPS, "10 is 0.1% of the value traded"),
            "--borrow-bps": (self.borrow_bps, _MOST_BORROW_BPS, "50 is 0.5% a year of the value sold short"),
        }
        for option, (cost, most, example) in costs.items():
            if not 0 <= cost <= most:
                fix = f"give basis points from 0 to {most:,}; {example}"
                raise InputError(f"{cost:g} does not work here", place=option, fix=fix)

    def rule_for(self, symbols: int) -> Rule:
        """By default it holds a tenth of them."""
        if symbols == 1 and self.top != 0:
            return Rule(None, min(1, self.bottom))
        top = max(1, symbols // 10) if self.top is None else self.top
        if self.bottom and top + self.bottom > symbols:
            cause = f"{top} long and {self.bottom} short take more than the {counted(symbols, 'symbol')} there are"
            raise InputError(cause, place="--bottom", fix="lower --top or --bottom")
        return Rule(min(top, symbols), self.bottom)
