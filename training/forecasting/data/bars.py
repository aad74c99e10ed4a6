"""The output of cache-data: every symbol's bars in two memory-mapped arrays."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import astuple
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from stagetune.training.forecasting.data.clock import Clock
from stagetune.training.forecasting.data.jumps import Breaks, Jumps, find_breaks

TIME = np.dtype("<M8[us]")
VALUE = np.dtype("<f8")  # float32 cannot hold the cents of a price of 200,000
_INDEX, _TIMES, _VALUES = "symbols.json", "times.npy", "values.npy"


class Bars:
    """Sorted by symbol, then by time. Symbol `i` has the rows from `offsets[i]` up to `offsets[i + 1]`.

    `values` has the columns open, high, low, close, volume and amount. All are finite; prices may be zero or less.
    `times` is the local clock, and rises strictly within a symbol.
    """

    def __init__(self, folder: Path) -> None:
        index = json.loads((folder / _INDEX).read_bytes())
        self.symbols: list[str] = index["symbols"]
        self.offsets: NDArray[np.int64] = np.array(index["offsets"], dtype=np.int64)
        self.values: NDArray[np.float64] = np.load(folder / _VALUES, mmap_mode="r")
        self.times: NDArray[np.datetime64] = np.load(folder / _TIMES, mmap_mode="r")

        self.adjusted: bool = index.get("adjusted", False)
        """Whether any price differs from the one that traded."""

        clocks = index.get("clocks", {})
        self.clocks = [_clock(*clocks[symbol]) if symbol in clocks else None for symbol in self.symbols]
        """For each symbol, where its files or `data.timezone` say."""

        self._jumps: Jumps = index.get("jumps", "ask")

    @property
    def jumps(self) -> NDArray[np.int64]:
        """The rows at which an unexplained jump lands, in order."""
        return self._breaks.jumps

    @property
    def bad_prints(self) -> NDArray[np.int64]:
        """The rows whose open or close is a stray, in order."""
        return self._breaks.bad_prints

    @cached_property
    def _breaks(self) -> Breaks:
        jumps, bad_prints = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        for start, end in pairwise(self.offsets):
            found = find_breaks(np.asarray(self.values[start:end]), self._jumps)
            jumps.append(start + found.jumps)
            bad_prints.append(start + found.bad_prints)
        return Breaks(np.concatenate(jumps), np.concatenate(bad_prints))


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
