"""How much larger or smaller than usual a bar's move is, going by its time alone."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from stagetune.training.forecasting.data.series import Floats
from stagetune.training.forecasting.data.times import Times
from stagetune.training.forecasting.model.quantiles import rounded

Kinds = NDArray[np.int64]

_SLOT_SECONDS, _DAY_SECONDS = 300, 86400
_KIND_COUNTS = (_DAY_SECONDS // _SLOT_SECONDS, 7, 32)
_LEVEL_BARS = 240
_LARGEST_MOVE = 8  # times the usual one, so that one crash does not make a season
_ROUNDS = 3


class Seasons(BaseModel):
    factors: list[dict[int, float]] = [{}, {}, {}]
    """By time of day, by weekday, and by the pause before the bar. They multiply; a missing one is 1."""

    def of(self, times: Times) -> Floats:
        """For each of the times along the last axis but the first."""
        product = np.ones(times[..., 1:].shape)
        for factors, kinds, count in zip(self.factors, _kinds(times), _KIND_COUNTS, strict=True):
            table = np.ones(count)
            table[list(factors)] = list(factors.values())
            product *= table[kinds]
        return product

    @classmethod
    def fit(cls, series: Sequence[tuple[Times, Floats]]) -> Self:
        """From each symbol's times, and the sizes of the moves between them."""
        sizes = np.concatenate([_relative(sizes) for _, sizes in series])
        if not (known := np.isfinite(sizes)).any():
            return cls()
        kinds = np.concatenate([_kinds(times) for times, _ in series], 1)[:, known]
        sizes = np.minimum(sizes[known], _LARGEST_MOVE)
        tables = [np.ones(count) for count in _KIND_COUNTS]
        for _ in range(_ROUNDS):  # they overlap: the bar after a weekend is also a Monday's first
            for place, own in enumerate(kinds):
                sizes = sizes * tables[place][own]
                tables[place] = _shrunk_means(sizes / sizes.mean(), own, len(tables[place]))
                sizes = sizes / tables[place][own]
        return cls(factors=[{kind: f for kind, f in enumerate(rounded(table)) if f != 1} for table in tables])


def _kinds(times: Times) -> Kinds:
    seconds = times.astype("datetime64[s]").astype(np.int64)
    days, of_day = np.divmod(seconds[..., 1:], _DAY_SECONDS)
    pause = np.log2(np.maximum(1, np.diff(seconds))).round().astype(np.int64)
    return np.stack([of_day // _SLOT_SECONDS, days % 7, np.minimum(pause, _KIND_COUNTS[2] - 1)])


def _relative(sizes: Floats) -> Floats:
    """To the mean of the bars around it. NaN where none of them moved."""
    totals, places = np.concatenate([[0], sizes.cumsum()]), np.arange(len(sizes))
    first, end = np.maximum(0, places - _LEVEL_BARS // 2), np.minimum(len(sizes), places + _LEVEL_BARS // 2)
    level = (totals[end] - totals[first]) / (end - first)
    relative: Floats = sizes / np.where(level > 0, level, np.nan)
    return relative


def _shrunk_means(sizes: Floats, kinds: Kinds, count: int) -> Floats:
    """Each kind's mean, drawn towards 1 as far as chance could explain the differences between kinds."""
    counts = np.bincount(kinds, minlength=count)
    seen = counts > 0
    excess = np.bincount(kinds, sizes - 1, count)[seen] / counts[seen]
    noise = sizes.var() / counts[seen]
    signal = max(0.0, float(np.average(excess**2 - noise, weights=np.sqrt(counts[seen]))))
    table = np.ones(count)
    table[seen] += excess * signal / (signal + noise + 1e-12)
    return table.clip(0.05)
