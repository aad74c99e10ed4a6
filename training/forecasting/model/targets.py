"""What is forecast of each bar: its values, the scale on which it is scored, and its naive baseline."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from stagetune.training.forecasting.data.histories import Stack
from stagetune.training.forecasting.data.series import CLOSE, HIGH, LOW, OPEN, VOLUME, Floats, Rows, Series
from stagetune.training.forecasting.model.quantiles import NORMAL_SCORES, QUANTILES

_VALUES_AT_ONCE = 4_000_000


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
    def reference(self, stack: Stack, lookback: int) -> Floats:
        """For each origin: what `scored` measures against. It is known at the origin, and owes nothing to a model."""

    @abstractmethod
    def scored(self, values: Floats, reference: Floats) -> Floats:
        """Outcomes or quantiles on the scale of the loss, where every symbol counts alike."""

    @abstractmethod
    def unscored(self, scored: Floats, reference: Floats) -> Floats:
        """The inverse."""

    @abstractmethod
    def naive(self, series: Series, origins: Rows, lookback: int, steps: int) -> Floats:
        """[quantile, origin, step]: the baseline at each of QUANTILES. NaN where it has none."""


class _Close(Target):
    """Scored as the return since the origin: price levels would flatter any forecaster."""

    name, levels = "close", QUANTILES
    naive_label, statistical_label = "a random walk", "the volatility model"

    def values(self, series: Series) -> Floats:
        return series.close

    def reference(self, stack: Stack, lookback: int) -> Floats:
        closes: Floats = stack.values[..., CLOSE][stack.at]
        return closes

    def scored(self, values: Floats, reference: Floats) -> Floats:
        return values / reference - 1

    def unscored(self, scored: Floats, reference: Floats) -> Floats:
        return (1 + scored) * reference

    def naive(self, series: Series, origins: Rows, lookback: int, steps: int) -> Floats:
        spread = walk_spread(trailing_volatility(series, origins, lookback), steps)
        closes: Floats = series.close[origins, None] * (1 + NORMAL_SCORES[:, None, None] * spread)
        return closes


class Size(Target):
    """Something that is never negative, scored by its log. A bar may be flat or untraded, so a floor is added."""

    levels = QUANTILES[1:-1]
    naive_label, statistical_label = "the lookback's quantiles", "the statistical model"

    floor_share: ClassVar[float]
    """Of the lookback's mean."""

    @abstractmethod
    def of_bars(self, bars: Floats) -> Floats:
        """From [..., bar, column]."""

    def values(self, series: Series) -> Floats:
        return self.of_bars(series.values)

    def reference(self, stack: Stack, lookback: int) -> Floats:
        """NaN after a lookback of zeros, as in files without a volume."""
        means = trailing_mean(self.of_bars(stack.values), lookback)[stack.at]
        return np.where(means > 0, self.floor_share * means, np.nan)

    def scored(self, values: Floats, reference: Floats) -> Floats:
        return np.log(values + reference)

    def unscored(self, scored: Floats, reference: Floats) -> Floats:
        values: Floats = np.maximum(np.exp(scored) - reference, 0)
        return values

    def naive(self, series: Series, origins: Rows, lookback: int, steps: int) -> Floats:
        lookback = min(lookback, len(series))
        windows = sliding_window_view(np.pad(self.values(series), (lookback - 1, 0), constant_values=np.nan), lookback)
        quantiles = np.empty((len(QUANTILES), len(origins)))
        for part in np.array_split(np.arange(len(origins)), 1 + len(origins) * lookback // _VALUES_AT_ONCE):
            ordered = np.sort(windows[origins[part]])  # the blanks go last
            places = np.multiply.outer(np.divide(QUANTILES, 100), (np.isfinite(ordered).sum(1) - 1).clip(0))
            below, above = (ordered[np.arange(len(part)), end(places).astype(int)] for end in (np.floor, np.ceil))
            quantiles[:, part] = below + places % 1 * (above - below)
        return np.repeat(quantiles[..., None], steps, 2)


class _Range(Size):
    """The log of a bar's high over its low, each stretched to the close before. NaN at a price of zero or less."""

    name, floor_share = "range", 0.05

    def of_bars(self, bars: Floats) -> Floats:
        before = np.concatenate([bars[..., :1, OPEN], bars[..., :-1, CLOSE]], -1)
        top, bottom = np.maximum(bars[..., HIGH], before), np.minimum(bars[..., LOW], before)
        ranges: Floats = np.log(top / np.where(bottom > 0, bottom, np.nan))
        return ranges


class _Volume(Size):
    name, floor_share = "volume", 0.02

    def of_bars(self, bars: Floats) -> Floats:
        return np.maximum(bars[..., VOLUME], 0)


CLOSE_TARGET, RANGE_TARGET, VOLUME_TARGET = _Close(), _Range(), _Volume()
SIZES = (RANGE_TARGET, VOLUME_TARGET)
TARGETS: dict[str, Target] = {target.name: target for target in (CLOSE_TARGET, *SIZES)}


def trailing_mean(values: Floats, count: int) -> Floats:
    """Along the last axis: at each bar, of the last `count` or as many as there are, without the blanks."""

    def sums(terms: np.ndarray) -> Floats:
        totals: Floats = terms.cumsum(-1, np.float64)
        return np.concatenate([totals[..., :count], totals[..., count:] - totals[..., :-count]], -1)

    if (known := np.isfinite(values)).all():
        means: Floats = sums(values) / np.minimum(np.arange(1.0, values.shape[-1] + 1), count)
        return means
    counts = sums(known)
    return sums(np.where(known, values, 0)) / np.where(counts > 0, counts, np.nan)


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
