"""`data.until`: later bars have no say, not even in which column is which."""

from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace

import numpy as np

from stagetune.training.forecasting.reading.cells.ambiguity import BadCell, StartOver
from stagetune.training.forecasting.reading.cells.times import UNREAD, TimeReader
from stagetune.training.forecasting.reading.containers.table import RawTable
from stagetune.training.forecasting.reading.containers.typed import texts
from stagetune.training.forecasting.reading.layout.table_layout import Row, TableLayout
from stagetune.training.forecasting.reading.settings import Reading

ALL_LATER = "its bars are after data.until"


def first_rows_until(table: RawTable, layout: TableLayout, settings: Reading) -> Sequence[Row]:
    """As many as the layout's sample has. A file that starts with its newest bar may have them anywhere."""
    if (cutoff := settings.cutoff) is None or not layout.sample:
        return []
    reader = TimeReader(settings.date_order, settings.timezone, layout.columns.when.utc)
    while True:
        with suppress(StartOver):
            return _first_rows(table, layout, reader, cutoff)


def _first_rows(table: RawTable, layout: TableLayout, reader: TimeReader, cutoff: int) -> Sequence[Row]:
    whole_rows = replace(layout, columns=replace(layout.columns, also=range(layout.width)))
    rows: list[Row] = []
    with closing(table.batches(whole_rows, lambda: None)) as batches:
        for batch in batches:
            try:
                times = reader.read_row_times(batch.columns, layout.columns.when)
            except BadCell as error:
                raise error.at(batch.place) from None
            wanted = np.flatnonzero((times != UNREAD) & (times <= cutoff))[: len(layout.sample) - len(rows)]
            rows += zip(*(texts(column.take(wanted)) for column in batch.columns.values()), strict=True)
            if len(rows) == len(layout.sample):
                break
    return rows
