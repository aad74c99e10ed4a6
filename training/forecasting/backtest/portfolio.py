"""A long-only portfolio that is told its weights at a bar's close, and trades at the next bar's open."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stagetune.training.forecasting.bars.arrays import Bars
from stagetune.training.forecasting.windows.splits import Times, trading_calendar

Floats = NDArray[np.float64]
_OPEN, _CLOSE = 0, 3


@dataclass(frozen=True)
class Market:
    symbols: list[str]
    times: Times

    opens: Floats
    """[time, symbol], NaN where there is no bar to trade on."""

    closes: Floats
    """[time, symbol], the last one known."""

    last_bars: NDArray[np.int64]
    """Each symbol's, as a place in `times`."""

    @classmethod
    def of(cls, bars: Bars, symbols: Sequence[str], start: np.datetime64) -> Self:
        """A bar with a price of zero or less has no return, and counts as missing."""
        number = {symbol: place for place, symbol in enumerate(bars.symbols)}
        series = []
        for symbol in symbols:
            rows = slice(*bars.offsets[number[symbol] :][:2])
            first = np.searchsorted(bars.times[rows], start)
            series.append((bars.times[rows][first:], bars.values[rows][first:, [_OPEN, _CLOSE]]))
        calendar = trading_calendar([times for times, _ in series])
        opens, closes = np.full((2, len(calendar), len(symbols)), np.nan)
        last_bars = np.zeros(len(symbols), np.int64)
        for column, (times, prices) in enumerate(series):
            places, usable = np.searchsorted(calendar, times), prices.min(1) > 0
            opens[places[usable], column], closes[places[usable], column] = prices[usable].T
            last_bars[column] = places[usable].max(initial=0)
        return cls(list(symbols), calendar, opens, pd.DataFrame(closes).ffill().to_numpy(), last_bars)


@dataclass(frozen=True)
class Portfolio:
    gross: Floats
    """Its value at each close before costs, from 1 at the first."""

    traded: Floats
    """At each open: purchases and sales together, as a share of its value."""

    weights: dict[int, Floats]
    """After each rebalancing, by its place in time."""

    unfilled: int
    """Purchases that met no bar."""

    delisted: int
    """Holdings whose bars ended."""

    def net(self, cost_bps: float) -> Floats:
        """Costs come out of all holdings alike, so they change no weight."""
        return self.gross * np.cumprod(1 - self.traded * cost_bps / 1e4)


def simulate(market: Market, targets: Mapping[int, Floats], end: int) -> Portfolio:
    """From the first time up to the place `end`. `targets` are weights, by the place of the close that decides them."""
    gross, traded = np.ones(end + 1), np.zeros(end + 1)
    shares, cash = np.zeros(len(market.symbols)), 1.0
    weights, unfilled, delisted = {}, 0, 0
    fills = [decided + 1 for decided in targets]
    for fill, following, wanted in zip(fills, [*fills[1:], end + 1], targets.values(), strict=True):
        has_bar = ~np.isnan(market.opens[fill])
        prices = np.where(has_bar, market.opens[fill], np.nan_to_num(market.closes[fill - 1], nan=1.0))
        value = cash + shares @ prices
        held = shares * prices / value
        # A halted holding cannot be sold, and a delisted one is sold at its last close. Neither can be bought.
        stuck = np.where(~has_bar & (market.last_bars > fill), held, 0)
        bought = np.where(has_bar, wanted, 0)
        weights[fill] = stuck + bought * min(1, (1 - stuck.sum()) / (bought.sum() or 1))
        traded[fill] = np.abs(weights[fill] - held).sum()
        shares, cash = value * weights[fill] / prices, value * (1 - weights[fill].sum())
        gross[fill:following] = cash + np.nan_to_num(market.closes[fill:following]) @ shares
        unfilled += int(np.count_nonzero((wanted > 0) & (weights[fill] == 0)))
        delisted += int(np.count_nonzero((shares > 0) & (market.last_bars < min(following, end))))
    return Portfolio(gross, traded, weights, unfilled, delisted)
