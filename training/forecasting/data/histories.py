"""What a forecaster is given: symbols' bars up to an origin, and the times to forecast."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from stagetune.training.engine.randomness import derive_seed
from stagetune.training.forecasting.data.series import Floats, Rows, Series
from stagetune.training.forecasting.data.times import Times, is_in_utc, stamp

_STACKED_BARS = 32_000  # so that their arrays stay in the processor's cache


@dataclass(frozen=True)
class History:
    symbol: str
    times: Times
    values: Floats
    future: Times

    @property
    def identity(self) -> int:
        """Decides the random draws, so that they are the same whatever else is forecast beside it."""
        return derive_seed(self.symbol, int(self.times[-1].astype("datetime64[us]").astype(np.int64)))

    def last(self, count: int) -> Self:
        return type(self)(self.symbol, self.times[-count:], self.values[-count:], self.future)


@dataclass(frozen=True, eq=False)
class Histories:
    """Many origins may share one series, so that work on it is done once. Nothing may read it past an origin."""

    series: Sequence[Series]
    """For each history."""

    rows: Rows
    """Of each origin, in its series."""

    future: Times
    """[history, step]."""

    company: Sequence[Series] = ()
    """All the symbols that are known, among them those that are forecast."""

    part_of: "tuple[Histories, Rows] | None" = None
    """The histories that these were taken from, and their places there."""

    made: dict[Any, Any] = field(default_factory=dict, init=False)
    """What has been computed from them, mostly by `once`."""

    @classmethod
    def at_ends(cls, series: Sequence[Series], future: Times, company: Sequence[Series] = ()) -> Self:
        return cls(series, np.array([len(own) - 1 for own in series]), future, company)

    @classmethod
    def within(cls, series: Series, rows: Rows, steps: int) -> Self:
        """One symbol's, for the bars that followed. Past its end, the last time repeats."""
        return cls([series] * len(rows), rows, series.times.take(rows[:, None] + np.arange(1, steps + 1), mode="clip"))

    @classmethod
    def joining(cls, parts: Sequence[Self]) -> Self:
        series = [own for part in parts for own in part.series]
        return cls(series, np.concatenate([part.rows for part in parts]), np.vstack([part.future for part in parts]))

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[History]:
        for series, row, future in zip(self.series, self.rows, self.future, strict=True):
            yield History(series.symbol, series.times[: row + 1], series.values[: row + 1], future)

    def __getitem__(self, places: Sequence[int] | Rows) -> Self:
        whole, within = self.part_of or (self, np.arange(len(self)))
        series, part_of = [self.series[place] for place in places], (whole, within[places])
        return replace(self, series=series, rows=self.rows[places], future=self.future[places], part_of=part_of)

    def evenly(self, count: int) -> Self:
        """At most so many, evenly spaced."""
        return self[evenly(len(self), count)]

    @property
    def steps(self) -> int:
        return int(self.future.shape[1])

    @property
    def symbols(self) -> list[str]:
        return [series.symbol for series in self.series]

    @cached_property
    def origins(self) -> Times:
        origins = np.empty(len(self), "M8[us]")
        for series, places in self.by_series():
            origins[places] = series.times[self.rows[places]]
        return origins

    @cached_property
    def instants(self) -> Times:
        """Of the origins."""
        instants = self.origins.copy()
        for series, places in self.by_series():
            if series.clock:
                instants[places] = series.clock.to_utc(instants[places])
        return instants

    def later_than(self, moment: datetime | None) -> NDArray[np.bool_]:
        """Which of the origins are."""
        return (self.instants if is_in_utc(moment) else self.origins) > stamp(moment or datetime.min)

    @property
    def last_closes(self) -> Floats:
        return np.array([series.close[row] for series, row in zip(self.series, self.rows, strict=True)])

    def outcomes(self, values_of: Callable[[Series], Floats]) -> Floats:
        """[history, step]: what followed. For fitting and scoring only."""
        outcomes = np.empty(self.future.shape)
        for series, places in self.by_series():
            outcomes[places] = values_of(series)[self.rows[places, None] + np.arange(1, self.steps + 1)]
        return outcomes

    def by_series(self) -> Iterator[tuple[Series, Rows]]:
        """Each series, and the places of its histories."""
        places = defaultdict(list)
        for place, series in enumerate(self.series):
            places[series].append(place)
        return ((series, np.array(own)) for series, own in places.items())

    def stacks(self, reach: int) -> "Iterator[Stack]":
        return Stack.of(((series, self.rows[places], places) for series, places in self.by_series()), reach)


_Part = tuple[Series, Rows, Rows]
"""A series, the rows of its origins, and their places."""


@dataclass(frozen=True)
class Stack:
    """Equally many bars of several series, so that one operation serves them all."""

    symbols: list[str]

    times: Times
    """[series, bar]."""

    values: Floats
    """[series, bar, column]."""

    at: tuple[Rows, Rows]
    """Each origin's series and bar."""

    places: Rows
    """Each origin's, among those that were stacked."""

    @classmethod
    def of(cls, parts: Iterable[_Part], reach: int) -> Iterator[Self]:
        """Each series is cut to its origins, and `reach` bars before the first."""
        waiting: dict[int, list[_Part]] = defaultdict(list)
        for series, rows, places in parts:
            oldest, newest = (rows[0], rows[0]) if len(rows) == 1 else (rows.min(), rows.max())
            cut = series[(first := max(0, oldest - reach)) : newest + 1]
            waiting[len(cut)].append((cut, rows - first, places))
            if len(cut) * len(waiting[len(cut)]) >= _STACKED_BARS:
                yield cls._joining(waiting.pop(len(cut)))
        yield from map(cls._joining, waiting.values())

    @classmethod
    def whole(cls, series: Series, rows: Rows) -> Self:
        return cls._joining([(series, rows, np.arange(len(rows)))])

    @classmethod
    def _joining(cls, parts: Sequence[_Part]) -> Self:
        series, rows, places = zip(*parts, strict=True)
        at = np.repeat(np.arange(len(rows)), list(map(len, rows))), np.concatenate(rows)
        symbols, times = [own.symbol for own in series], np.stack([own.times for own in series])
        return cls(symbols, times, by_column([own.values for own in series]), at, np.concatenate(places))


def by_column(values: Sequence[Floats]) -> Floats:
    """[series, bar, column], stored so that each column lies in one piece."""
    columns = np.empty((values[0].shape[1], len(values), len(values[0])))
    return np.moveaxis(np.stack([own.T for own in values], 1, out=columns), 0, -1)


def evenly(size: int, count: int) -> Rows:
    return np.linspace(0, size - 1, min(size, count)).astype(np.int64)
