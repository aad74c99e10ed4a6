"""Reads tables of forecasts, whoever made them, with the readers of price files."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from stagetune.training.files.spreadsheet import from_text
from stagetune.training.forecasting.bars.cells.ambiguity import BadCell, StartOver, shown
from stagetune.training.forecasting.bars.cells.numbers import NumberReader, tidy
from stagetune.training.forecasting.bars.cells.times import UNREAD, TimeReader
from stagetune.training.forecasting.bars.containers.opening import tables
from stagetune.training.forecasting.bars.containers.table import Batch, RawTable
from stagetune.training.forecasting.bars.containers.typed import frame_table
from stagetune.training.forecasting.bars.layout.table_layout import ColumnRoles, PriceColumns, TableLayout, TimeColumns
from stagetune.training.forecasting.bars.read import price_files
from stagetune.training.forecasting.bars.settings import Reading
from stagetune.training.forecasting.live.recording import SEEN
from stagetune.training.pipeline.errors import InputError

NEEDED = ("symbol", "origin", "step", "last_close", "close_q50")
_QUANTILE = re.compile(r"close_q\d\d")
_SPACING = re.compile(r"[ .-]+")
_FURTHEST_STEP = 1_000_000


def read_forecasts(sources: Sequence[str | pd.DataFrame], settings: Reading) -> pd.DataFrame:
    """From files, folders, globs or DataFrames, in that order.

    The columns are those of NEEDED, each quantile that every table has, and `seen`, which is true where a row is
    flagged as made by a model that had used later bars.
    """
    parts = [part for source in sources for table in _tables(source, settings) for part in _read(table, settings)]
    if not parts:
        raise InputError("there are no forecasts in it", place="forecasts", fix="name what `stagetune predict` wrote")
    return pd.concat(parts, join="inner", ignore_index=True)


def _tables(source: str | pd.DataFrame, settings: Reading) -> Iterator[RawTable]:
    if isinstance(source, pd.DataFrame):
        yield frame_table("the DataFrame", source)
        return
    for file in price_files(source)[0]:
        yield from tables(file, settings)


def _layout(table: RawTable) -> TableLayout:
    rows = [[_SPACING.sub("_", tidy(cell).lower()) for cell in row] for row in table.head]
    header = max(range(len(rows)), key=lambda row: len({*NEEDED} & {*rows[row]}), default=0)
    names = rows[header] if rows else []
    if missing := [name for name in NEEDED if name not in names]:
        fix = f"a forecast needs the columns {', '.join(NEEDED)}, as `stagetune predict` writes them"
        raise InputError(f"there is no column {', '.join(missing)}", place=table.name, fix=fix)
    wanted = [name for name in names if name in (*NEEDED, "flags") or _QUANTILE.fullmatch(name)]
    if twice := [name for name in wanted if wanted.count(name) > 1]:
        raise InputError(f"two columns are named {twice[0]}", place=table.name, fix="remove or rename one")
    at = {name: names.index(name) for name in wanted}
    when, symbol, flags = TimeColumns((at.pop("origin"),)), at.pop("symbol"), at.pop("flags", None)
    sample = [row for row in table.head[header + 1 :] if len(row) == len(names)]
    columns = ColumnRoles(when, [PriceColumns(at)], symbol, also=[] if flags is None else [flags])
    return TableLayout(columns, names, table.head[: header + 1], sample, len(names))


def _read(table: RawTable, settings: Reading) -> list[pd.DataFrame]:
    """The config's date order and decimal mark are about the price files, so they only settle what this one cannot."""
    layout = _layout(table)
    for order, decimal in ((None, None), (settings.date_order, settings.decimal)):
        times, numbers = TimeReader(order, settings.timezone), NumberReader(decimal, table.separator)
        parts = _parts(table, layout, times, numbers)
        date, number = times.ambiguity(), numbers.ambiguity()
        if not date and not number:
            return parts
    if date:
        cause, fix = f"the date {shown(date[0])} could be {' or '.join(date[1])}", "set data.date_order"
    else:
        cause, fix = f"{shown(number)} could have a decimal mark or a thousands mark", "set data.decimal"
    raise InputError(cause, place=table.name, fix=fix)


def _parts(table: RawTable, layout: TableLayout, times: TimeReader, numbers: NumberReader) -> list[pd.DataFrame]:
    if not table.has_names:
        numbers.preview(row[column] for row in layout.sample for column in layout.columns.numbers)
    while True:
        try:
            with closing(table.batches(layout, numbers.fast_mark)) as batches:
                return [part for batch in batches if len(part := _part(batch, layout, times, numbers))]
        except StartOver:
            continue


def _part(batch: Batch, layout: TableLayout, times: TimeReader, numbers: NumberReader) -> pd.DataFrame:
    cells = {layout.names[column]: values for column, values in batch.columns.items()}
    if not len(cells["origin"]):
        return pd.DataFrame()
    try:
        origins = times.read(cells["origin"])
        values = {name: numbers.read(cells[name], name != "step") for name in layout.columns.series[0].columns}
    except BadCell as error:
        raise InputError(error.cause, place=batch.place(error.row), fix=error.fix) from None
    except pa.ArrowException as error:
        raise InputError(f"a column has the wrong type: {error}", place=batch.place(0), fix="write numbers") from None
    symbols, steps = _symbols(cells["symbol"]), values["step"]
    is_filled = (origins != UNREAD) | ~np.isnan(list(values.values())).all(axis=0)  # not a blank line or a note
    faults = {
        "the symbol is blank": np.asarray(symbols == ""),
        "the origin is not a date or time": origins == UNREAD,
        **{f"{name} is not a number": ~np.isfinite(column) for name, column in values.items()},
        "the step is not a whole number from 1": (steps < 1) | (steps > _FURTHEST_STEP) | (steps != steps.round()),
    }
    for cause, is_bad in faults.items():
        if (is_bad & is_filled).any():
            raise InputError(
                cause, place=batch.place(int(np.argmax(is_bad & is_filled))), fix="correct or remove the row"
            )
    flags = _text(cells["flags"]) if "flags" in cells else None
    seen = flags is not None and np.asarray(pc.match_substring_regex(flags, SEEN))
    part = pd.DataFrame({"symbol": symbols, "origin": origins.view("datetime64[us]"), **values, "seen": seen})
    return part[is_filled].astype({"step": np.int64})


def _symbols(column: Any) -> "pd.Series[str]":
    encoded = pc.dictionary_encode(_text(column))
    names = pa.array([tidy(from_text(label)) for label in encoded.dictionary.to_pylist()], pa.string())
    return pd.Series(names.take(encoded.indices), dtype="string[pyarrow]")


def _text(column: Any) -> Any:
    return column.cast(pa.string()).fill_null("")
