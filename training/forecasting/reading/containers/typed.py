"""Tables whose columns come named and typed: Parquet, Feather, DataFrames and pickles of them."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import IO, Any

import pyarrow as pa

from stagetune.training.base.errors import InputError
from stagetune.training.files.frames import as_arrow
from stagetune.training.files.packing import damage_named, random_access
from stagetune.training.files.records import open_parquet, parquet_batches
from stagetune.training.forecasting.reading.containers.table import BATCH_ROWS, HEAD_ROWS, Batch, FastMark
from stagetune.training.forecasting.reading.layout.table_layout import Row, TableLayout

Batches = Callable[[int, Sequence[int]], Iterable[Any]]
"""(rows at a time, columns) -> Arrow record batches."""


class Typed:
    has_names = True
    separator = ""

    def __init__(self, name: str, names: Sequence[str], batches: Batches, symbol: str | None = None) -> None:
        self.name = name
        self.symbol = symbol
        self._batches = batches
        first = next(iter(batches(HEAD_ROWS, range(len(names)))), None)
        columns = [] if first is None else [texts(column[:HEAD_ROWS]) for column in first.columns]
        self.head: Sequence[Row] = [names, *zip(*columns, strict=True)]

    def place(self, row: int) -> str:
        name = self.name if self.symbol is None else f"{self.name}, {self.symbol}"
        return f"{name}, row {row}" if row else name

    def batches(self, layout: TableLayout, fast_mark: FastMark) -> Generator[Batch, None, None]:
        used, done = layout.columns.used, 0
        for batch in self._batches(max(1, 8 * BATCH_ROWS // len(used)), used):
            columns = dict(zip(used, map(_plain, batch.columns), strict=True))
            yield Batch(columns, lambda row, done=done: self.place(done + row + 1))  # type: ignore[misc]
            done += batch.num_rows


def arrow_table(name: str, table: Any, symbol: str | None = None) -> Typed:
    return Typed(name, table.column_names, lambda rows, columns: table.select(columns).to_batches(rows), symbol)


@contextmanager
def parquet_table(name: str, stream: IO[bytes]) -> Iterator[Typed]:
    with open_parquet(stream, name) as parquet:
        names = parquet.schema_arrow.names

        def batches(rows: int, columns: Sequence[int]) -> Iterable[Any]:
            if len(set(names)) < len(names):
                return (batch.select(columns) for batch in parquet_batches(parquet, name, rows))
            wanted = [names[column] for column in columns]
            return (batch.select(wanted) for batch in parquet_batches(parquet, name, rows, wanted))

        yield Typed(name, names, batches)


def feather_table(name: str, stream: IO[bytes]) -> Typed:
    with random_access(stream) as seekable, damage_named(name, "the Feather file is damaged", "write it again"):
        return arrow_table(name, pa.ipc.open_file(seekable).read_all())


def frame_table(name: str, frame: Any, symbol: str | None = None) -> Typed:
    return arrow_table(name, as_arrow(frame), symbol)


def pickled_tables(name: str, stream: IO[bytes], trusted: bool) -> Iterator[Typed]:
    """A DataFrame, or a dict of them by symbol, as upstream's Qlib scripts write."""
    if not trusted:
        raise InputError(
            "this is a pickle, and loading a pickle runs whatever code is in it",
            place=name,
            fix="if you made it yourself or trust who did, set data.trust_pickle: true",
        )
    import pandas as pd

    try:
        content = pd.read_pickle(stream, compression=None)
    except Exception as error:  # a pickle can raise anything
        cause = f"the pickle cannot be loaded: {type(error).__name__}: {error}"
        raise InputError(cause, place=name, fix="export the bars as CSV or Parquet where it was made") from None
    frames = content if isinstance(content, Mapping) else {None: content}
    if not all(isinstance(frame, pd.DataFrame) for frame in frames.values()):
        cause = "the pickle holds neither a DataFrame nor a dict of them by symbol"
        raise InputError(cause, place=name, fix="move it, or leave it out with a glob in data.path")
    for symbol, frame in frames.items():
        if len(frame):
            yield frame_table(name, frame, None if symbol is None else str(symbol))


def _plain(column: Any) -> Any:
    """One type for text, and no dictionaries."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kind = column.type
    is_measure = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    if is_measure or pa.types.is_temporal(kind):
        return column
    try:
        return column.cast(pa.string())
    except pa.ArrowException:  # lists, bytes and the like
        return pa.array([text[:100] for text in _python_texts(column)], pa.string())


def texts(column: Any) -> list[str]:
    column = _plain(column)
    if pa.types.is_duration(column.type):
        return _python_texts(column)
    if pa.types.is_timestamp(column.type):
        column = column.cast(pa.timestamp(column.type.unit))
    cells: list[str] = column.cast(pa.string()).fill_null("").to_pylist()
    return cells


def _python_texts(column: Any) -> list[str]:
    return ["" if value is None else str(value) for value in column.to_pylist()]
