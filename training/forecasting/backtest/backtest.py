"""The back-test: a strategy beside equal weight, on the same dates and at the same cost."""

from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stagetune.training.forecasting.backtest import strategy
from stagetune.training.forecasting.backtest.performance import (
    MOST_COST_BPS,
    break_even_bps,
    chance_of_edge,
    performance,
)
from stagetune.training.forecasting.backtest.portfolio import Market, simulate
from stagetune.training.forecasting.bars.arrays import Bars
from stagetune.training.forecasting.bars.summary import counted
from stagetune.training.pipeline.errors import InputError

_YEAR = np.timedelta64(8766, "h")


def check_options(top: int | None, rebalance: int | None, cost_bps: float) -> None:
    for option, value in (("--top", top), ("--rebalance", rebalance)):
        if value is not None and value < 1:
            raise InputError(f"{value} does not work here", place=option, fix="give 1 or more")
    if not 0 <= cost_bps <= MOST_COST_BPS:
        fix = f"give basis points from 0 to {MOST_COST_BPS}; 10 is 0.1% of the value traded"
        raise InputError(f"{cost_bps:g} does not work here", place="--cost-bps", fix=fix)


class Backtest:
    def __init__(
        self, forecasts: pd.DataFrame, bars: Bars, top: int | None, rebalance: int | None, cost_bps: float
    ) -> None:
        """By default it holds a tenth of the symbols, for as many bars as the forecasts reach."""
        self.warnings: list[str] = []
        self.cost_bps = cost_bps
        self.rebalance = held = rebalance or int(forecasts["step"].max())
        self.signal = strategy.signal_of(self._usable(forecasts, bars), held)
        if self.signal.empty:
            raise _nothing_to_trade()
        symbols = sorted(self.signal.index.unique("instrument"))
        self.market = market = Market.of(bars, symbols, np.datetime64(self.signal.index[0][0]))
        if not (signals := dict(strategy.decisions(self.signal, market, held))):
            raise _nothing_to_trade()

        self.top = count = None if len(symbols) == 1 else min(len(symbols), top or max(1, len(symbols) // 10))
        chosen = {at: strategy.top(own, count) if count else strategy.long_or_flat(own) for at, own in signals.items()}
        end = min(max(signals) + held, len(market.times) - 1)
        self.times = market.times[: end + 1]
        self.portfolio = simulate(market, chosen, end)
        self.benchmark = simulate(market, {at: strategy.equal_weight(own) for at, own in signals.items()}, end)

        years = float((self.times[-1] - self.times[0]) / _YEAR)
        self.ours, self.theirs = (performance(each, cost_bps, years, held) for each in (self.portfolio, self.benchmark))
        self.chance_of_edge = chance_of_edge(self.portfolio.net(cost_bps), self.benchmark.net(cost_bps), held)
        self.break_even_bps = break_even_bps(self.portfolio, self.benchmark)
        if count and (tied := sum(np.nanmin(own) == np.nanmax(own) for own in signals.values())):
            self.warnings.append(
                f"At {tied:,} of {counted(len(signals), 'decision')} all symbols had the same forecast return, and all "
                "were held. A model forecasts no direction when its validation split showed it had none to give."
            )

    def _usable(self, forecasts: pd.DataFrame, bars: Bars) -> pd.DataFrame:
        """An origin that is not a bar's own time could fall before the open of the very bar that it has seen."""
        reasons = {
            "their symbol has no bar at their origin": ~_starts_at_a_bar(forecasts, bars),
            "their model had already seen the bars that followed": forecasts["seen"].to_numpy(),
        }
        for reason, rows in reasons.items():
            if rows.any():
                self.warnings.append(f"{rows.sum():,} of {counted(len(rows), 'row')} are left out: {reason}.")
        return forecasts[~np.any(list(reasons.values()), axis=0)]

    def positions(self) -> pd.DataFrame:
        """The weights right after each open at which it traded. What is missing from 1 is cash."""
        weights = self.portfolio.weights
        times = pd.Index(self.times[list(weights)], name="timestamp")
        table = pd.DataFrame(list(weights.values()), times, pd.Index(self.market.symbols, name="symbol"))
        rows = table.stack().rename("weight").reset_index()
        return rows[rows["weight"] > 0]

    def equity(self) -> pd.DataFrame:
        """Returns since the start, at each close."""
        columns = {
            "timestamp": self.times,
            "gross_return": self.portfolio.gross - 1,
            "net_return": self.portfolio.net(self.cost_bps) - 1,
            "benchmark_return": self.benchmark.net(self.cost_bps) - 1,
            "turnover": self.portfolio.traded,
        }
        return pd.DataFrame(columns)


def _starts_at_a_bar(forecasts: pd.DataFrame, bars: Bars) -> NDArray[np.bool_]:
    found, origins = np.zeros(len(forecasts), bool), forecasts["origin"].to_numpy("datetime64[us]")
    rows = forecasts.groupby("symbol").indices
    for symbol, (first, end) in zip(bars.symbols, pairwise(bars.offsets), strict=True):
        if symbol in rows:
            found[rows[symbol]] = np.isin(origins[rows[symbol]], bars.times[first:end])
    return found


def _nothing_to_trade() -> InputError:
    return InputError(
        "no forecast can be traded: each needs a bar of its symbol at its origin, a later bar, and no `seen` flag",
        place="forecasts",
        fix="check its symbols and origins against the config's data; `stagetune walk-forward` makes past forecasts",
    )
