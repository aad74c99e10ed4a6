"""Tables of any length, kept in temporary files and handed back a piece at a time."""

import mmap
import pickle
import weakref
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa

PIECE_ROWS = 100_000
_SAMPLES_A_PIECE = 200
_PIECES_A_RUN = 3

Key = tuple[Any, ...]


def _file_of(owner: object) -> IO[bytes]:
    """It has no name, so a kill leaves nothing behind."""
    file = TemporaryFile()  # noqa: SIM115
    weakref.finalize(owner, file.close)
    return file


class Shelf:
    """Gives its tables back as they were added."""

    def __init__(self) -> None:
        self._file, self._count = _file_of(self), 0

    def add(self, table: pd.DataFrame) -> None:
        pickle.dump(table, self._file, pickle.HIGHEST_PROTOCOL)
        self._count += 1

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[pd.DataFrame]:
        self._file.seek(0)
        for _ in range(self._count):
            yield pickle.load(self._file)


class Spill:
    """Gives its rows back by ranges of its keys. Rows with equal keys keep their order, and a missing column is blank.

    The rows of one value of the first key stay in one piece, unless they fill most of it and there is a second key.
    """

    def __init__(self, keys: Sequence[str]) -> None:
        self._keys, self._file = list(keys), _file_of(self)
        self._held: list[pa.Table] = []
        self._runs: list[tuple[int, int]] = []
        self._samples: list[Key] = []
        self._stride = max(1, PIECE_ROWS // _SAMPLES_A_PIECE)
        self.rows = self._written = 0

    def add(self, table: pd.DataFrame | pa.Table) -> None:
        for start in range(0, len(table), PIECE_ROWS):
            part = table[start : start + PIECE_ROWS]
            self._held.append(part if isinstance(part, pa.Table) else pa.Table.from_pandas(part, preserve_index=False))
            self.rows += len(part)
            if self.rows - self._written >= _PIECES_A_RUN * PIECE_ROWS:
                self._write_run()

    def __iter__(self) -> Iterator[pd.DataFrame]:
        self._write_run()
        samples, each = sorted(self._samples), PIECE_ROWS // self._stride
        sizes = Counter(key[0] for key in samples)
        cuts = sorted({key if 2 * sizes[key[0]] > each else key[:1] for key in samples[each::each]})
        for low, high in zip([(), *cuts], [*cuts, None], strict=True):
            if len(piece := self.between(low, high)):
                yield piece

    def between(self, low: Key, high: Key | None) -> pd.DataFrame:
        """From `low` on, and before `high`. Either may name only the first keys."""
        self._write_run()
        parts = [self._part(start, size, low, high) for start, size in self._runs]
        return pa.concat_tables(parts, promote_options="permissive").to_pandas() if parts else pd.DataFrame()

    def _part(self, start: int, size: int, low: Key, high: Key | None) -> pa.Table:
        """A copy, since the pages of a map count as memory for as long as it lasts."""
        mapped = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        run = pa.ipc.open_stream(pa.py_buffer(mapped).slice(start, size)).read_all()
        place = partial(bisect_left, range(len(run)), key=partial(_key_at, run.select(self._keys).columns))
        return run.take(np.arange(place(low), len(run) if high is None else place(high)))

    def _write_run(self) -> None:
        if not self._held:
            return
        run, self._held = pa.concat_tables(self._held, promote_options="permissive"), []
        run = run.sort_by([(key, "ascending") for key in self._keys])
        sampled = np.arange(len(self._runs) * 37 % self._stride, len(run), self._stride)  # runs are often alike
        self._samples += zip(*(column.take(sampled).to_pylist() for column in run.select(self._keys)), strict=True)
        start = self._file.tell()
        with pa.ipc.new_stream(self._file, run.schema) as writer:
            writer.write_table(run)
        self._file.flush()
        self._runs.append((start, self._file.tell() - start))
        self._written = self.rows


def _key_at(columns: Sequence[pa.ChunkedArray], row: int) -> Key:
    return tuple(column[row].as_py() for column in columns)
