"""What the signal reads: each symbol's recent bars, and its place among the others that have a bar at that time."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from stagetune.training.forecasting.data.histories import Histories, Stack
from stagetune.training.forecasting.data.series import PRICES, VOLUME, Floats, Rows
from stagetune.training.forecasting.model.covariates.encoding import Encoding
from stagetune.training.forecasting.ranking.sections import Sections

_LAGS = np.array([1, 2, 3, 5, 10, 24, 60, 120, 250])
_SPANS = np.array([1, 5, 24, 90])
REVERSAL, MOMENTUM = 3, 8
"""The places of the returns over 5 and 250 bars in `Inputs.ranks`."""

_SIGNED = len(_LAGS) + 8
_WAVES = np.arange(1, 7)
_DIGITS = 8  # running totals must not break ties
_LARGEST = 5


class Inputs(NamedTuple):
    """Arrays or tensors, with a row for each origin."""

    ranks: Any
    """Of each feature, among the symbols of its cross-section."""

    sizes: Any
    """The features in units of the symbol's own range, less the section's mean; that mean; the time of day."""

    symbol: Any
    """From 1, or 0 for one that the model does not know."""


def inputs_of(
    histories: Histories, symbols: Sequence[str], covariates: Sequence[Encoding]
) -> Iterator[tuple[Rows, Inputs]]:
    """A batch at a time: the places of the histories that have enough company to be ranked, and their inputs."""
    numbers = defaultdict(int, {symbol: number for number, symbol in enumerate(symbols, 1)})
    for places, peers, sections, own in Sections.of(histories).batches():
        features, usual = np.empty((len(peers), _SIGNED + 7)), np.empty((len(peers), 1))
        for stack in Stack.of(((each.spliced(), peers.rows[at], at) for each, at in peers.by_series()), _LAGS[-1]):
            features[stack.places], usual[stack.places] = _features(stack)
        steps = np.sqrt(np.pad(_LAGS, (0, _SIGNED - len(_LAGS)), constant_values=1))
        extra = [covariate.features(peers).origin.round(_DIGITS) for covariate in covariates]
        sizes = np.hstack([features[:, :_SIGNED] / usual / steps, features[:, _SIGNED:-1], *extra])
        sizes, features = sizes.clip(-_LARGEST, _LARGEST), np.hstack([features, *extra])
        means = pd.DataFrame(sizes).groupby(sections).transform("mean").to_numpy()
        angles = np.outer(peers.origins.astype("M8[m]").view(np.int64) % 1440 * (2 * np.pi / 1440), _WAVES)
        arrays = ranked(features, sections), np.hstack([sizes - means, means, np.sin(angles), np.cos(angles)])
        known = np.array([numbers[histories.series[place].symbol] for place in places], np.int64)
        yield places, Inputs(arrays[0][own].astype(np.float16), arrays[1][own].astype(np.float16), known)


def ranked(values: Floats, sections: Rows) -> Floats:
    """Each column within each section, with a mean of 0 and a deviation near 1. Ties share a rank, and a blank is 0."""
    groups = pd.DataFrame(values).groupby(sections)
    ranks: Floats = (((groups.rank() - 0.5) / groups.transform("count") - 0.5) * np.sqrt(12)).fillna(0).to_numpy()
    return ranks


def coming_returns(histories: Histories) -> Floats:
    """[history, step]: from the next open, or the bounce between bid and ask would pass for skill."""
    opens = histories.outcomes(lambda series: series.open)[:, :1]
    return (histories.outcomes(lambda series: series.close) / np.where(opens > 0, opens, np.nan) - 1).round(12)


def _features(stack: Stack) -> tuple[Floats, Floats]:
    """[origin, feature], those that have a sign first; and the usual range of a bar."""
    columns, (owners, rows) = np.moveaxis(stack.values, -1, 0), (each[:, None] for each in stack.at)
    opens, highs, lows, closes = np.log(np.where(columns[PRICES] > 0, columns[PRICES], np.nan))
    before, middles = np.hstack([opens[:, :1], closes[:, :-1]]), (highs + lows) / 2
    ranges, volumes = np.maximum(highs, before) - np.minimum(lows, before), columns[VOLUME].clip(0)
    channels = np.stack([closes - middles, opens - before, middles - (opens + closes) / 2, middles, ranges, volumes])
    totals = np.pad(np.where(np.isnan(channels), 0, channels).cumsum(2), ((0, 0), (0, 0), (1, 0)))
    counts = np.minimum(_SPANS, rows + 1)
    closed_at, gaps, wicks, middle, size, volume = (
        totals[:, owners, rows + 1] - totals[:, owners, rows + 1 - counts]
    ) / counts
    usual, last = size[:, 3:] + 1e-7, closes[owners, rows]
    signed = [last - closes[owners, (rows - _LAGS).clip(0)], closed_at[:, :3], gaps[:, [0, 2]], wicks[:, :1]]
    busy = np.log(np.hstack([size[:, :3] / usual, volume[:, :3] / (volume[:, 3:] + 1e-12)]) + 0.1)
    return np.nan_to_num(np.hstack([*signed, last - middle[:, 1:3], busy, usual])).round(_DIGITS), usual
