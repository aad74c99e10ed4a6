"""The one shape in which every kind of file reaches the reader."""

from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import pyarrow as pa

from stagetune.training.forecasting.reading.layout.table_layout import Row, TableHead, TableLayout, fitted

HEAD_ROWS = 200
BATCH_ROWS = 1 << 16

FastMark = Callable[[], str | None]
"""Gives the decimal mark with which numbers may be parsed on the way, or None if they must stay text."""


@dataclass(frozen=True)
class Batch:
    columns: Mapping[int, Any]
    """Arrow arrays, of text or already typed, for the columns that the layout uses."""

    place: Callable[[int], str]
    """Where one of its rows is in the file. It may be slow: it is for messages."""

    ends_open: bool = False
    """Its last row ends a text file without a line end, so it may have been cut short."""


class RawTable(TableHead, Protocol):
    symbol: str | None
    """Of all its bars, if the file says so outside the table."""

    def batches(self, layout: TableLayout, fast_mark: FastMark) -> Generator[Batch, None, None]:
        """Everything after the header. It can be asked for again."""


def text_batch(rows: Sequence[Row], layout: TableLayout, place: Callable[[int], str]) -> Batch:
    rows = [fitted(row, layout.width) for row in rows]
    columns = {column: pa.array([row[column] for row in rows], pa.string()) for column in layout.columns.used}
    return Batch(columns, place)
