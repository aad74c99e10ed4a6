"""Every symbol's bars, and the two memory-mapped arrays in which cache-data keeps them."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from dataclasses import astuple, replace
from datetime import UTC, datetime
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import IO, TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from stagetune.training.forecasting.data.bar_times import are_in_several_zones
from stagetune.training.forecasting.data.clock import Clock
from stagetune.training.forecasting.data.columns import Columns
from stagetune.training.forecasting.data.jumps import Jumps
from stagetune.training.forecasting.data.series import Floats, Rows, Series
from stagetune.training.forecasting.data.times import Times, is_in_utc

if TYPE_CHECKING:
    import pandas as pd

TIME = np.dtype("<M8[us]")
VALUE = np.dtype("<f8")  # float32 cannot hold the cents of a price of 200,000
_INDEX, _TIMES, _VALUES = "symbols.json", "times.npy", "values.npy"


class Bars:
    """Several symbols' series: `bars["AAPL"]`, `"AAPL" in bars`, `for series in bars`."""

    def __init__(
        self, series: Iterable[Series], adjusted: bool = False, closed: Mapping[str, list[int]] | None = None
    ) -> None:
        self._series = {own.symbol: own for own in series}
        self.symbols = list(self._series)

        self.adjusted = adjusted
        """Whether any price differs from the one that traded."""

        self.closed = closed or {}
        """By symbol: the times of its dropped filler, where too few bars are left to show when it trades."""

    def __getitem__(self, symbol: str) -> Series:
        return self._series[symbol]

    def __contains__(self, symbol: object) -> bool:
        return symbol in self._series

    def __iter__(self) -> Iterator[Series]:
        return iter(self._series.values())

    def __len__(self) -> int:
        return len(self._series)

    @property
    def newest(self) -> Series:
        """The series that has the newest bar."""
        return max(self, key=lambda series: series.end)

    @cached_property
    def has_several_zones(self) -> bool:
        """Then whatever is the same for all symbols, such as where a split starts, is a moment in UTC."""
        if len({own.clock for own in self}) < 2:
            return False
        return are_in_several_zones((own.times, own.clock) for own in self)

    def shared_times(self) -> list[Times]:
        """Each symbol's, on one clock."""
        return [own.instants if self.has_several_zones else own.times for own in self]

    def moment(self, shared_time: np.datetime64) -> datetime:
        moment: datetime = np.array(shared_time, "M8[us]").item()
        return moment.replace(tzinfo=UTC) if self.has_several_zones else moment

    @property
    def end(self) -> datetime:
        return self.moment(max(times[-1] for times in self.shared_times()))

    def with_covariates(self, by_symbol: Mapping[str, Columns]) -> Self:
        joined = copy(self)
        joined._series = {own.symbol: replace(own, covariates=by_symbol.get(own.symbol, {})) for own in self}
        return joined

    def rows_of(self, table: "pd.DataFrame") -> Iterator[tuple[Series, Rows]]:
        """Each series that a table's `symbol` names, and the places of its rows in the table."""
        places = table.groupby("symbol", sort=False, observed=True).indices
        return ((series, places[series.symbol]) for series in self if series.symbol in places)


class CachedBars(Bars):
    """The output of cache-data. The index of windows counts rows of its flat arrays, to gather across symbols."""

    def __init__(self, folder: Path) -> None:
        index = json.loads((folder / _INDEX).read_bytes())
        self.offsets: Rows = np.array(index["offsets"], dtype=np.int64)
        self.values: Floats = np.asarray(np.load(folder / _VALUES, mmap_mode="r"))
        self.times: Times = np.asarray(np.load(folder / _TIMES, mmap_mode="r"))
        clocks = {symbol: _clock(*clock) for symbol, clock in index.get("clocks", {}).items()}
        series = (
            Series(symbol, self.times[first:end], self.values[first:end], clocks.get(symbol), index.get("jumps", "ask"))
            for symbol, (first, end) in zip(index["symbols"], pairwise(self.offsets), strict=True)
        )
        super().__init__(series, index.get("adjusted", False))

    @cached_property
    def instants(self) -> Times:
        return np.concatenate([own.instants for own in self])

    def times_like(self, moment: datetime | None) -> Times:
        """Every row's time, on that moment's clock."""
        return self.instants if is_in_utc(moment) else self.times

    @cached_property
    def jumps(self) -> Rows:
        """The rows at which an unexplained jump lands, in order."""
        return np.concatenate([first + own.breaks.jumps for first, own in zip(self.offsets, self, strict=False)])


def _clock(zone: str | None, offsets: list[int], changes: list[int]) -> Clock:
    return Clock(zone, tuple(offsets), tuple(changes))


class BarsWriter:
    def __init__(self, times: IO[bytes], values: IO[bytes]) -> None:
        self._times = times
        self._values = values
        self.rows = 0
        self.starts: dict[str, int] = {}
        self.clocks: dict[str, Clock] = {}
        self.adjusted = False

    def add(self, symbol: str, times: NDArray[np.datetime64], values: NDArray[np.float64]) -> None:
        self.starts.setdefault(symbol, self.rows)
        self._times.write(np.ascontiguousarray(times, TIME).view(np.int64).data)
        self._values.write(np.ascontiguousarray(values, VALUE).data)
        self.rows += len(times)

    def write_headers(self) -> None:
        """NumPy pads a header so that its length does not depend on the number of rows."""
        for stream, kind, shape in ((self._times, TIME, (self.rows,)), (self._values, VALUE, (self.rows, 6))):
            stream.seek(0)
            header = {"descr": kind.str, "fortran_order": False, "shape": shape}
            np.lib.format.write_array_header_1_0(stream, header)


@contextmanager
def writing_bars(folder: Path, jumps: Jumps = "ask") -> Iterator[BarsWriter]:
    with (folder / _TIMES).open("wb") as times, (folder / _VALUES).open("wb") as values:
        writer = BarsWriter(times, values)
        writer.write_headers()
        yield writer
        writer.write_headers()
    index = {
        "symbols": list(writer.starts),
        "offsets": [*writer.starts.values(), writer.rows],
        "clocks": {symbol: astuple(clock) for symbol, clock in writer.clocks.items()},
        "adjusted": writer.adjusted,
        "jumps": jumps,
    }
    (folder / _INDEX).write_text(json.dumps(index), encoding="utf-8")
