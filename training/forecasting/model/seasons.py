"""How much larger or smaller than usual a bar's move, range or volume is, going by its time alone."""

from collections.abc import Sequence
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from stagetune.training.forecasting.data.series import Floats
from stagetune.training.forecasting.data.times import Times
from stagetune.training.forecasting.model.quantiles import rounded

Kinds = NDArray[np.int64]

_SLOT_SECONDS, _DAY_SECONDS = 300, 86400
KIND_COUNTS = (_DAY_SECONDS // _SLOT_SECONDS, 7, 32)
_LOG_KIND_COUNTS = (KIND_COUNTS[0], 7 * KIND_COUNTS[0], KIND_COUNTS[2])
_LEVEL_BARS = 240
_LARGEST_MOVE = 8  # times the usual one, so that one crash does not make a season
_LARGEST_LOG = 4
_ROUNDS = 3


class Seasons(BaseModel):
    factors: list[dict[int, float]] = [{}, {}, {}]
    """By time of day, by weekday, and by the pause before the bar. They multiply; a missing one is 1."""

    def of(self, times: Times) -> Floats:
        """For each of the times along the last axis but the first."""
        product = np.ones(times[..., 1:].shape)
        for factors, kinds, count in zip(self.factors, kinds_of(times), KIND_COUNTS, strict=True):
            product *= _dense(factors, count, 1)[kinds]
        return product

    @classmethod
    def fit(cls, series: Sequence[tuple[Times, Floats]]) -> Self:
        """From each symbol's times, and the sizes of the moves between them."""
        sizes = np.concatenate([_relative(sizes) for _, sizes in series])
        if not (known := np.isfinite(sizes)).any():
            return cls()
        kinds = np.concatenate([kinds_of(times) for times, _ in series], 1)[:, known]
        sizes = np.minimum(sizes[known], _LARGEST_MOVE)
        tables = [np.ones(count) for count in KIND_COUNTS]
        for _ in range(_ROUNDS):  # they overlap: the bar after a weekend is also a Monday's first
            for place, own in enumerate(kinds):
                sizes = sizes * tables[place][own]
                tables[place] = (1 + _shrunk_means(sizes / sizes.mean() - 1, own, len(tables[place]))).clip(0.05)
                sizes = sizes / tables[place][own]
        return cls(factors=[{kind: f for kind, f in enumerate(rounded(table)) if f != 1} for table in tables])


def kinds_of(times: Times) -> Kinds:
    """[3, ...]: the time of day, weekday and pause of each time along the last axis but the first."""
    seconds = times.astype("datetime64[us]", copy=False).view(np.int64) // 1_000_000
    days = seconds[..., 1:] // _DAY_SECONDS  # NumPy divides by a constant many times as fast as it takes remainders
    of_day, weekday = seconds[..., 1:] - days * _DAY_SECONDS, days - days // 7 * 7
    pause = np.log2(np.maximum(1, np.diff(seconds))).round().astype(np.int64)
    return np.stack([of_day // _SLOT_SECONDS, weekday, np.minimum(pause, KIND_COUNTS[2] - 1)])


def _around(values: Floats) -> Floats:
    """The mean of the bars around each."""
    totals, places = np.concatenate([[0], values.cumsum()]), np.arange(len(values))
    first, end = np.maximum(0, places - _LEVEL_BARS // 2), np.minimum(len(values), places + _LEVEL_BARS // 2)
    level: Floats = (totals[end] - totals[first]) / (end - first)
    return level


def _relative(sizes: Floats) -> Floats:
    """NaN where none of the bars around it moved."""
    relative: Floats = sizes / np.where((level := _around(sizes)) > 0, level, np.nan)
    return relative


def _shrunk_means(values: Floats, kinds: Kinds, count: int) -> Floats:
    """Each kind's mean, drawn towards 0 as far as chance could explain the differences between kinds."""
    counts = np.bincount(kinds, minlength=count)
    seen = counts > 0
    means = np.bincount(kinds, values, count)[seen] / counts[seen]
    noise = values.var() / counts[seen]
    signal = max(0.0, float(np.average(means**2 - noise, weights=np.sqrt(counts[seen]))))
    table = np.zeros(count)
    table[seen] = means * signal / (signal + noise + 1e-12)
    return table


class LogSeasons(BaseModel):
    """What the time alone adds to the log of a bar's range or volume. A missing entry is 0."""

    shared: list[dict[int, float]] = [{}, {}, {}]
    """By time of day, by that on each weekday, and by the pause before the bar."""

    own: dict[str, dict[int, float]] = {}
    """By symbol and time of day."""

    @cached_property
    def _tables(self) -> list[Floats]:
        return [_dense(entries, count, 0) for entries, count in zip(self.shared, _LOG_KIND_COUNTS, strict=True)]

    @cached_property
    def _own_tables(self) -> tuple[dict[str, int], Floats]:
        """Each symbol's row, and the rows. The first is for those that have none."""
        tables = np.stack([_dense(entries, KIND_COUNTS[0], 0) for entries in ({}, *self.own.values())])
        return {symbol: place for place, symbol in enumerate(self.own, 1)}, tables

    def of(self, symbols: Sequence[str], owners: Kinds, kinds: Kinds) -> Floats:
        """[row, bar]. Each row's owner is its place among the symbols."""
        places, tables = self._own_tables
        starts = KIND_COUNTS[0] * np.array([places.get(symbol, 0) for symbol in symbols])
        own = tables.take(starts[owners, None] + kinds[0])
        return sum((table[kind] for table, kind in zip(self._tables, _log_kinds(kinds), strict=True)), own)

    @classmethod
    def fit(cls, series: Sequence[tuple[str, Times, Floats]]) -> Self:
        """From each symbol's times, and the logs of all its bars but the first."""
        symbols, slots = list(dict.fromkeys(symbol for symbol, _, _ in series)), KIND_COUNTS[0]
        excess = np.concatenate([logs - _around(logs) for _, _, logs in series]).clip(-_LARGEST_LOG, _LARGEST_LOG)
        kinds = np.concatenate([kinds_of(times) for _, times, _ in series], 1)
        owners = np.repeat([symbols.index(symbol) for symbol, _, _ in series], [len(logs) for _, _, logs in series])
        groups = [*_log_kinds(kinds), owners * slots + kinds[0]]
        tables = [np.zeros(count) for count in (*_LOG_KIND_COUNTS, len(symbols) * slots)]
        for _ in range(_ROUNDS):
            for place, group in enumerate(groups):
                excess = excess + tables[place][group]
                tables[place] = _shrunk_means(excess, group, len(tables[place]))
                excess = excess - tables[place][group]
        own = zip(symbols, map(_sparse, tables.pop().reshape(-1, slots)), strict=True)
        return cls(shared=list(map(_sparse, tables)), own={symbol: entries for symbol, entries in own if entries})


def _log_kinds(kinds: Kinds) -> tuple[Kinds, ...]:
    return kinds[0], kinds[1] * KIND_COUNTS[0] + kinds[0], kinds[2]


def _dense(entries: dict[int, float], count: int, default: float) -> Floats:
    table = np.full(count, float(default))
    table[list(entries)] = list(entries.values())
    return table


def _sparse(table: Floats) -> dict[int, float]:
    return {kind: value for kind, value in enumerate(table.round(3).tolist()) if value}
