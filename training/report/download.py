"""A table as a CSV file that a spreadsheet opens as it is meant."""

import csv
import io
import re

from stagetune.training.files.spreadsheet import as_text
from stagetune.training.pipeline.panel import NO_VALUE, Table

_FIGURE = re.compile(r"[+-][\d,.]+%?")


def as_csv(table: Table) -> bytes:
    rows = ([_cell(str(cell)) for cell in row] for row in (table.header, *table.rows))
    csv.writer(text := io.StringIO()).writerows(rows)
    return for_excel(text.getvalue())


def for_excel(text: str) -> bytes:
    """Without a byte-order mark, it would misread all but ASCII."""
    return text.encode("ascii" if text.isascii() else "utf-8-sig", "replace")


def _cell(cell: str) -> str:
    return "" if cell == NO_VALUE else cell if _FIGURE.fullmatch(cell) else as_text(cell)
