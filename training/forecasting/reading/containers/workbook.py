"""Excel workbooks. Every visible sheet that holds bars is a table."""

import warnings
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from itertools import islice
from typing import IO, Any

from stagetune.training.files.packing import damage_named
from stagetune.training.forecasting.reading.containers.table import BATCH_ROWS, HEAD_ROWS, Batch, FastMark, text_batch
from stagetune.training.forecasting.reading.layout.table_layout import Row, TableLayout, fitted


class Sheet:
    has_names = False
    symbol: str | None = None
    separator = ""

    def __init__(self, file: str, sheet: Any) -> None:
        self.name = file
        self.title: str = sheet.title
        self._place = f"{file}, sheet {sheet.title}"
        self._sheet = sheet
        sheet.reset_dimensions()  # some writers record a wrong size
        rows = self._take(sheet.iter_rows(values_only=True), HEAD_ROWS)
        width = max(map(len, rows), default=0)
        self.head: Sequence[Row] = [fitted(row, width) for row in rows]

    def place(self, row: int) -> str:
        return f"{self._place}, row {row + 1}"

    def rows(self) -> Iterator[list[str]]:
        """All of them, for a table that is not of bars."""
        source = self._sheet.iter_rows(values_only=True)
        while rows := self._take(source, HEAD_ROWS):
            yield from rows

    def batches(self, layout: TableLayout, fast_mark: FastMark) -> Generator[Batch, None, None]:
        source = self._sheet.iter_rows(values_only=True)
        done = len(self._take(source, len(layout.above)))
        while rows := self._take(source, max(1, 8 * BATCH_ROWS // layout.width)):
            yield text_batch(rows, layout, lambda row, done=done: self.place(done + row))  # type: ignore[misc]
            done += len(rows)

    def _take(self, source: Iterator[Sequence[object]], count: int) -> list[list[str]]:
        with _workbook_errors(self._place):
            return [[_text(value) for value in row] for row in islice(source, count)]


def sheets(name: str, stream: IO[bytes]) -> list[Sheet]:
    import openpyxl

    with _workbook_errors(name):
        book = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
    return [Sheet(name, sheet) for sheet in book.worksheets if sheet.sheet_state == "visible"]


@contextmanager
def _workbook_errors(place: str) -> Iterator[None]:
    cause, fix = "cannot be read as an xlsx workbook", "save it again as xlsx or CSV"
    with damage_named(place, cause, fix), warnings.catch_warnings(action="ignore"):  # about styles and extensions
        yield


def _text(value: object) -> str:
    if isinstance(value, datetime):  # stored as a fraction of a day, so 10:00 may come back as 09:59:59.999
        rounded = (value + timedelta(milliseconds=5)).replace(microsecond=0)
        return str(rounded if abs(rounded - value) <= timedelta(milliseconds=5) else value)
    if isinstance(value, float):
        # With a fourth decimal, 1.234 cannot be taken for a grouped thousand.
        text = repr(value)
        return text.removesuffix(".0") if text[-4:-3] != "." or "e" in text else f"{text}0"
    return "" if value is None else str(value)
