"""Reads one table's covariates. A row has a value for each name in the settings, and last its offset from UTC."""

from contextlib import closing
from dataclasses import replace

import numpy as np

from stagetune.training.forecasting.data.series import Floats
from stagetune.training.forecasting.reading.cells.ambiguity import BadCell, StartOver, shown
from stagetune.training.forecasting.reading.cells.numbers import NumberReader, is_blank
from stagetune.training.forecasting.reading.cells.numeric_times import Micros
from stagetune.training.forecasting.reading.cells.times import UNREAD, TimeReader
from stagetune.training.forecasting.reading.containers.table import Batch, RawTable
from stagetune.training.forecasting.reading.containers.typed import texts
from stagetune.training.forecasting.reading.covariates.cells import read_cells
from stagetune.training.forecasting.reading.instruments import Labels
from stagetune.training.forecasting.reading.layout.covariates import covariate_layout, named_columns
from stagetune.training.forecasting.reading.layout.table_layout import TableLayout
from stagetune.training.forecasting.reading.results import is_results
from stagetune.training.forecasting.reading.settings import Reading
from stagetune.training.forecasting.reading.spill import UNNAMED, Form, ParsedTable, Spill
from stagetune.training.forecasting.reading.table_reader import refuse_ambiguity

MARKET = "\0"
"""The symbol of rows that are for all."""

BLANK = -np.inf
"""A cell without a value. NaN is for a column that its table lacks, and for a past one after `data.until`."""


def read_covariates(table: RawTable, settings: Reading, spill: Spill) -> ParsedTable:
    if is_results(table, settings) or not (layout := covariate_layout(table, settings)):
        return ParsedTable(table.name, {})
    numbers = NumberReader(settings.decimal, table.separator)
    times = TimeReader(settings.date_order, settings.timezone, layout.columns.when.utc)
    while True:
        try:
            _read(table, layout, settings, numbers, times, spill)
            break
        except StartOver:
            spill.drop_table()
    columns = {name: layout.name(column) for name, column in named_columns(layout.names, settings).items()}
    header = refuse_ambiguity(table, layout, numbers, times)
    parsed = ParsedTable(table.name, columns, header, times.order, form=Form(len(settings.extra.names) + 1))
    parsed.has_bars = bool(layout.columns.series)
    spill.finish_table(parsed)
    return parsed


def _read(
    table: RawTable, layout: TableLayout, settings: Reading, numbers: NumberReader, reader: TimeReader, spill: Spill
) -> None:
    prices, labels = layout.columns.series, Labels(layout.columns, spill)
    symbol = MARKET if len(prices) > 1 else (prices and prices[0].symbol) or table.symbol or UNNAMED
    without_prices = replace(layout, columns=replace(layout.columns, series=[]))
    with closing(table.batches(without_prices, numbers.fast_mark)) as batches:
        for batch in batches:
            try:
                times = reader.read_row_times(batch.columns, layout.columns.when)
                rows = np.flatnonzero(times != UNREAD)
                if len(rows) < len(times) and not prices:
                    _check_rows_without_a_time(batch, layout, times)
                if not len(rows):
                    continue
                values = np.column_stack([*_values(batch, layout, settings, numbers, times), reader.offsets(times)])
            except BadCell as error:
                raise error.at(batch.place) from None
            codes = labels.codes({number: column.take(rows) for number, column in batch.columns.items()}, symbol)
            if not isinstance(codes, int) and (codes < 0).any():
                codes = np.where(codes < 0, spill.code(MARKET), codes).astype(np.int32)
            spill.add(codes, times[rows], values[rows])


def _values(batch: Batch, layout: TableLayout, settings: Reading, numbers: NumberReader, times: Micros) -> list[Floats]:
    values = {name: np.full(len(times), np.nan) for name in settings.extra.names}
    for name, column in named_columns(layout.names, settings).items():
        cutoff = settings.cutoff if name in settings.extra.past else None
        if len(rows := np.flatnonzero((times != UNREAD) & (times <= (np.inf if cutoff is None else cutoff)))):
            try:
                cells = read_cells(batch.columns[column].take(rows), numbers)
            except BadCell as error:
                raise BadCell(int(rows[error.row]), f"in {layout.name(column)}, {error.cause}", error.fix) from None
            values[name][rows] = np.where(np.isfinite(cells), cells, BLANK)
    return list(values.values())


def _check_rows_without_a_time(batch: Batch, layout: TableLayout, times: Micros) -> None:
    """Notes, totals and repeated headers are passed over. A value whose time is blank or damaged is not."""
    rows = np.flatnonzero(times == UNREAD)
    cells = {number: texts(column.take(rows)) for number, column in batch.columns.items()}
    for place, row in enumerate(rows.tolist()):
        when = " ".join(cells[column][place] for column in layout.columns.when.columns).strip()
        has_value = not all(is_blank(cells[column][place]) for column in layout.columns.also)
        is_among_rows = (times[row:] != UNREAD).any()
        if has_value and not when.startswith("# ") and (any(map(str.isdigit, when)) or (is_among_rows and not when)):
            raise BadCell(row, f"{shown(when)} is not a date or time", "correct it, or remove the row")
