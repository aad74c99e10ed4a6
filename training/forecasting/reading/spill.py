"""One file's bars on disk, grouped by symbol, so that neither a large file nor a large set is ever held in memory.

For each table the file holds groups of rows (their times, then their values), its runs and its symbols. It ends with
the tables as JSON, that JSON's length and two checksums. It is a private cache: `READER_VERSION` is part of its name.
"""

import json
import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

UNNAMED = ""
"""The symbol of bars that are named after their file."""

PART = "\x1f"
"""In a symbol's label: comes before each of its series, exchange and so on."""

ALL_LATER = "its bars are after data.until"
WORD_BYTES = 8
_RUN_BYTES = 32
_GROUP_ROWS = 1 << 20
_END = struct.Struct("<QQI")


class Form(NamedTuple):
    """What a table's rows hold."""

    width: int = 6
    """Values in a row: the six, and perhaps `FACTOR` and `OFFSET`."""

    zone: int | str | None = None
    """Of all its times: a name, or an offset from UTC."""

    has_own_factors: bool = False
    """They are the file's, of unknown meaning, and not an adjusted close over the close."""


class RowRun(NamedTuple):
    """Rows of one symbol, in the order they were read."""

    times_at: int
    values_at: int
    rows: int
    form: Form


@dataclass
class ParsedTable:
    name: str
    columns: dict[str, str]
    header: str = ""
    date_order: str | None = None
    counts: dict[str, int] = field(default_factory=dict)
    passed_over: str = ""
    is_unnamed: bool = False
    rows: int = 0
    unused: list[str] = field(default_factory=list)
    can_adjust: bool = False
    has_volume: bool = False

    has_bars: bool = True
    """False for a table of covariates alone."""

    needs_a_look: bool = False
    """Some bars can only be judged beside their neighbours."""

    form: Form = field(default_factory=Form)

    index: tuple[int, int, int] = (0, 0, 0)
    """Where its runs are, how many there are, and the length of the symbols after them."""

    first: int = 0
    last: int = 0


@dataclass(frozen=True)
class Parsed:
    path: Path
    tables: list[ParsedTable]

    def runs(self, table: ParsedTable) -> tuple[list[str], NDArray[np.int64]]:
        """The symbols, and for each run its symbol's number and the first three fields of `RowRun`.

        They stay on disk until asked for: a file for each day, with a row for each symbol, has as many runs as bars.
        """
        at, count, length = table.index
        with self.path.open("rb") as stream:
            stream.seek(at)
            runs = np.frombuffer(stream.read(count * _RUN_BYTES), np.int64).reshape(count, -1)
            return json.loads(stream.read(length)), runs


class Spill:
    def __init__(self, stream: IO[bytes], on_progress: Callable[[], None] = lambda: None) -> None:
        self._stream = stream
        self._on_progress = on_progress
        self._start = self._sum_at_start = 0
        self.drop_table()

    def drop_table(self) -> None:
        """Forgets what was added since the last finished table."""
        if self._stream.tell() > self._start:  # on ext4, truncating a new file makes closing it write to the disk
            self._stream.seek(self._start)
            self._stream.truncate()
        self._sum = self._sum_at_start
        self._symbols: dict[str, int] = {}
        self._runs: list[NDArray[np.int64]] = []
        self._held: list[tuple[NDArray[np.int32], NDArray[np.int64], NDArray[np.float64]]] = []
        self._held_rows = 0
        self._bounds: list[int] = []

    def code(self, symbol: str) -> int:
        return self._symbols.setdefault(symbol, len(self._symbols))

    def add(self, codes: int | NDArray[np.int32], times: NDArray[np.int64], values: NDArray[np.float64]) -> None:
        self._on_progress()
        if not len(times):
            return
        self._bounds += [int(times.min()), int(times.max())]
        if isinstance(codes, int) or (not self._held and np.count_nonzero(codes[1:] != codes[:-1]) < len(codes) / 200):
            self._write(np.atleast_1d(codes), times, values)
        else:  # symbols take turns, so only many rows together make runs of a useful length
            self._held.append((codes, times, values))
            self._held_rows += len(times)
            if self._held_rows >= _GROUP_ROWS:
                self._write_held()

    def finish_table(self, table: ParsedTable) -> None:
        self._write_held()
        if self._runs:
            runs, symbols = np.concatenate(self._runs), json.dumps(list(self._symbols)).encode()
            table.index = (self._stream.tell(), len(runs), len(symbols))
            table.rows = int(runs[:, -1].sum())
            table.is_unnamed = any(label.partition(PART)[0] == UNNAMED for label in self._symbols)
            self._put(runs.tobytes() + symbols + b" " * (-len(symbols) % 8))
        table.first, table.last = min(self._bounds, default=0), max(self._bounds, default=0)
        self._start, self._sum_at_start = self._stream.tell(), self._sum
        self.drop_table()

    def finish(self, tables: list[ParsedTable]) -> None:
        index = json.dumps([vars(table) for table in tables]).encode()
        self._stream.write(index + _END.pack(len(index), self._sum % 2**64, zlib.crc32(index)))

    def _write_held(self) -> None:
        if self._held:
            codes, times, values = (np.concatenate(parts) for parts in zip(*self._held, strict=True))
            self._held, self._held_rows = [], 0
            order = np.argsort(codes.astype(np.min_scalar_type(len(self._symbols))), kind="stable")
            self._write(codes[order], times[order], values.take(order, axis=0))

    def _write(self, codes: NDArray[Any], times: NDArray[np.int64], values: NDArray[np.float64]) -> None:
        """A run starts wherever the code changes. A single code stands for all the rows."""
        edges = np.concatenate([[0], np.flatnonzero(codes[1:] != codes[:-1]) + 1, [len(times)]])
        times_at, starts = self._stream.tell(), edges[:-1]
        values_at = times_at + WORD_BYTES * len(times)
        runs = [codes[starts], times_at + WORD_BYTES * starts, values_at + values[0].nbytes * starts, np.diff(edges)]
        self._runs.append(np.array(runs, np.int64).T)
        self._put(np.ascontiguousarray(times).data)
        self._put(values.data)

    def _put(self, content: bytes | memoryview) -> None:
        self._stream.write(content)
        self._sum += _word_sum(content)


def load(path: Path) -> Parsed | None:
    """None if the file is absent or damaged. Every byte is checked, since the bars go into an immutable artifact."""
    try:
        with path.open("rb") as stream:
            end = stream.seek(-_END.size, 2)
            length, expected, index_sum = _END.unpack(stream.read())
            size = stream.seek(end - length)
            index = stream.read(length)
            stream.seek(0)
            total = sum(_word_sum(stream.read(min(1 << 20, size - at))) for at in range(0, size, 1 << 20))
    except (OSError, ValueError, OverflowError):
        return None
    if total % 2**64 != expected or zlib.crc32(index) != index_sum:
        return None
    return Parsed(path, [ParsedTable(**table | {"form": Form(*table["form"])}) for table in json.loads(index)])


def _word_sum(content: Any) -> int:
    return int(np.frombuffer(content, np.uint64).sum())
