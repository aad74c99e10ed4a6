"""What is forecast of each bar: its values, the scale on which it is scored, and its naive baseline."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np

from stagetune.training.forecasting.data.series import Floats, Rows, Series
from stagetune.training.forecasting.model.quantiles import NORMAL_SCORES, QUANTILES


class Target(ABC):
    name: ClassVar[str]
    """In configs, and as the prefix of its columns."""

    levels: ClassVar[tuple[int, ...]]
    """The quantiles that a table of forecasts has, in percent."""

    naive_label: ClassVar[str]
    statistical_label: ClassVar[str]

    @abstractmethod
    def values(self, series: Series) -> Floats:
        """For each bar, in the unit of a table of forecasts."""

    @abstractmethod
    def reference(self, series: Series, origins: Rows, lookback: int) -> Floats:
        """For each origin: what `scored` measures against. It is known at the origin, and owes nothing to a model."""

    @abstractmethod
    def scored(self, values: Floats, reference: Floats) -> Floats:
        """Outcomes or quantiles on the scale of the loss, where every symbol counts alike."""

    @abstractmethod
    def naive(self, series: Series, origins: Rows, lookback: int, steps: int) -> Floats:
        """[quantile, origin, step]: the baseline at each of QUANTILES. NaN where it has none."""


class _Close(Target):
    """Scored as the return since the origin: price levels would flatter any forecaster."""

    name, levels = "close", QUANTILES
    naive_label, statistical_label = "a random walk", "the volatility model"

    def values(self, series: Series) -> Floats:
        return series.close

    def reference(self, series: Series, origins: Rows, lookback: int) -> Floats:
        return series.close[origins]

    def scored(self, values: Floats, reference: Floats) -> Floats:
        return values / reference - 1

    def naive(self, series: Series, origins: Rows, lookback: int, steps: int) -> Floats:
        spread = walk_spread(trailing_volatility(series, origins, lookback), steps)
        closes: Floats = series.close[origins, None] * (1 + NORMAL_SCORES[:, None, None] * spread)
        return closes


CLOSE_TARGET = _Close()
TARGETS: dict[str, Target] = {target.name: target for target in (CLOSE_TARGET,)}


def trailing_volatility(series: Series, origins: Rows, lookback: int) -> Floats:
    """The root mean square of the lookback's returns. NaN where it has a close at or below zero."""
    import pandas as pd

    closes = np.where(series.close > 0, series.close, np.nan)
    squares = (closes[1:] / closes[:-1] - 1) ** 2
    means = np.append(np.nan, pd.Series(squares).rolling(lookback - 1, min_periods=1).mean())
    blanks = np.append(0, np.isnan(squares).cumsum())
    is_whole = blanks[origins] == blanks[np.maximum(0, origins + 1 - lookback)]
    trailing: Floats = np.sqrt(np.where(is_whole, means[origins], np.nan))
    return trailing


def walk_spread(moves: Floats, steps: int) -> Floats:
    """[origin, step], for a random walk with these one-bar moves."""
    spread: Floats = moves[:, None] * np.sqrt(np.arange(1, steps + 1))
    return spread
