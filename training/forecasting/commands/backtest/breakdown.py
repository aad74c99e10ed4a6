"""Where a back-test's return came from: which falls, which months, and which ranks of the signal."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from stagetune.training.forecasting.commands.backtest.market import Market
from stagetune.training.forecasting.commands.backtest.performance import drawdown, returns_of
from stagetune.training.forecasting.data.series import Floats
from stagetune.training.forecasting.data.times import Times

_MOST_GROUPS = 5
_MOST_FALLS = 5


class Fall(NamedTuple):
    depth: float
    peak: int
    trough: int

    recovery: int | None
    """All three are places in the curve."""


def deepest_falls(curve: Floats) -> list[Fall]:
    depths = drawdown(curve)
    edges = np.flatnonzero(np.diff(depths > 0, prepend=False, append=False)).tolist()
    falls = [
        Fall(
            depths[first:end].max(),
            first - 1,
            first + int(depths[first:end].argmax()),
            end if end < len(curve) else None,
        )
        for first, end in zip(edges[::2], edges[1::2], strict=True)
    ]
    return sorted(falls, key=lambda fall: -fall.depth)[:_MOST_FALLS]


def monthly_returns(curve: Floats, times: Times) -> dict[str, float]:
    """By months such as 2024-01."""
    months = times[1:].astype("M8[M]")
    lasts = np.flatnonzero(np.append(months[1:] != months[:-1], True))
    return dict(zip(map(str, months[lasts]), returns_of(curve[[0, *lasts + 1]]).tolist(), strict=True))


def rolling_sharpe(curve: Floats, window: int, per_year: float) -> Floats:
    """NaN until the first window is full, and where it holds no move."""
    rolling = pd.Series(np.append(np.nan, returns_of(curve))).rolling(window)
    spread = rolling.std()
    ratios: Floats = (np.sqrt(per_year) * rolling.mean() / spread.where(spread > 1e-9)).to_numpy()
    return ratios


class Ranking:
    """Each symbol's signal beside its return before costs, from its open after one decision to that after the next."""

    def __init__(self, signals: Mapping[int, Floats], market: Market, end: int) -> None:
        sessions = np.array(list(signals))
        opens = pd.DataFrame(np.where(market.locks[: end + 1] == 0, market.opens[: end + 1], np.nan)).bfill()
        entries = opens.iloc[sessions + 1].fillna(pd.Series(market.closes[end])).reset_index(drop=True)
        returns = entries.shift(-1).fillna(pd.Series(market.closes[end])) / entries.where(entries > 0) - 1
        signal = pd.DataFrame(list(signals.values())).where(returns.notna())
        self._signal, self._returns = signal, returns.where(signal.notna())

    def by_quantile(self) -> list[float]:
        """The mean return of a holding period in each group, lowest signals first. Ties share their places."""
        counts = self._signal.count(axis=1).to_numpy()[:, None]
        groups = int(min(_MOST_GROUPS, np.median(counts)))
        if groups < 2:
            return []
        low = (self._signal.rank(axis=1, method="min").to_numpy() - 1) / counts
        high = self._signal.rank(axis=1, method="max").to_numpy() / counts
        means = []
        for group in range(groups):
            inside = (np.minimum(high, (group + 1) / groups) - np.maximum(low, group / groups)).clip(0) / (high - low)
            means.append(
                float(np.nansum(inside * self._returns.to_numpy() * groups / counts) / np.count_nonzero(counts))
            )
        return means

    def correlations(self) -> Floats:
        """Of the ranks of signal and return, at each decision that has one."""
        ranks = (table.rank(axis=1) for table in (self._signal, self._returns))
        ours, theirs = (table.sub(table.mean(axis=1), axis=0) for table in ranks)
        scale = np.sqrt((ours**2).sum(axis=1) * (theirs**2).sum(axis=1))
        correlations: Floats = ((ours * theirs).sum(axis=1) / scale)[scale > 0].to_numpy()
        return correlations
