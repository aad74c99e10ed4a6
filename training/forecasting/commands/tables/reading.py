"""Reads tables of forecasts, whoever made them, with the readers of price files."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from copy import deepcopy
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stagetune.training.base.errors import InputError
from stagetune.training.files.spreadsheet import from_text
from stagetune.training.forecasting.commands.tables import SEEN
from stagetune.training.forecasting.commands.tables.spill import Shelf
from stagetune.training.forecasting.data.series import Floats
from stagetune.training.forecasting.model.targets import CLOSE_TARGET, SIZES, TARGETS, Target
from stagetune.training.forecasting.reading.cells.ambiguity import BadCell, StartOver, shown
from stagetune.training.forecasting.reading.cells.numbers import NumberReader, tidy
from stagetune.training.forecasting.reading.cells.times import UNREAD, TimeColumns, TimeReader
from stagetune.training.forecasting.reading.containers.opening import tables
from stagetune.training.forecasting.reading.containers.table import Batch, RawTable
from stagetune.training.forecasting.reading.containers.typed import frame_table
from stagetune.training.forecasting.reading.instruments import as_strings
from stagetune.training.forecasting.reading.layout.table_layout import ColumnRoles, PriceColumns, TableLayout
from stagetune.training.forecasting.reading.read import price_files
from stagetune.training.forecasting.reading.settings import Reading
from stagetune.training.forecasting.scoring.outcomes import quantile_columns_of

NEEDED = ("symbol", "origin", "step", "last_close", "close_q50")
SIGNAL = "signal"
_SIGNAL_ALONE = ("symbol", "origin", SIGNAL)
_QUANTILE = re.compile(r"(\w+)_q\d\d")
_SPACING = re.compile(r"[ .-]+")
_FURTHEST_STEP = 1_000_000
_ROUNDING = 1e-6

Sources = Sequence[str | pd.DataFrame]


def read_tables(sources: Sources, settings: Reading, signals: bool = False) -> dict[str, pd.DataFrame]:
    """Each table in these files, folders, globs or DataFrames, by its name and in that order.

    The columns are those of NEEDED, its quantiles, any SIGNAL, which may be blank, and:

    - `seen`: whether the row is flagged as made by a model that had used later bars.
    - `instant`: the origin in UTC, or NaT if it has no zone. `origin` itself is as written, or in `data.timezone`.
    - `expected`: the table's own `timestamp` of the step, or NaT.

    With `signals`, a table that has SIGNAL needs only a symbol and an origin beside it, and no size is read.
    """
    return {name: pd.concat(parts, ignore_index=True) for name, parts in each_table(sources, settings, signals)}


def each_table(sources: Sources, settings: Reading, signals: bool = False) -> Iterator[tuple[str, Shelf]]:
    """The same, with each table in parts that are kept out of memory."""
    names: set[str] = set()
    for number, source in enumerate(sources, 1):
        for table in _tables(source, settings):
            if parts := _read(table, settings, signals):
                names.add(name := f"{table.name} ({number})" if table.name in names else table.name)
                yield name, parts
    if not names:
        raise InputError("there are no forecasts in it", place="forecasts", fix="name what `stagetune predict` wrote")


def shared_columns(tables: Collection[Collection[str]]) -> set[str]:
    """Of tables with these columns: those that all have. One may lack the signal or a size, which is then blank."""
    shared = set.intersection(*map(set, tables)) | {SIGNAL}
    for size in SIZES:
        columns = quantile_columns_of(size)
        if having := [table for table in tables if columns[50] in table]:
            shared |= set(columns.values()).intersection(*having)
    return shared


def _tables(source: str | pd.DataFrame, settings: Reading) -> Iterator[RawTable]:
    if isinstance(source, pd.DataFrame):
        yield frame_table("the DataFrame", source)
        return
    for file in price_files(source)[0]:
        yield from tables(file, settings)


def _layout(table: RawTable, signals: bool) -> TableLayout:
    rows = [[_SPACING.sub("_", tidy(cell).lower()) for cell in row] for row in table.head]
    known = {*NEEDED, SIGNAL}
    header = max(range(len(rows)), key=lambda row: len(known & {*rows[row]}), default=0)
    names = rows[header] if rows else []
    needed = _SIGNAL_ALONE if signals and SIGNAL in names else NEEDED
    if missing := [name for name in needed if name not in names]:
        fix = f"a forecast needs the columns {', '.join(NEEDED)}, as `stagetune predict` writes them"
        fix += f"; or else just {', '.join(_SIGNAL_ALONE)}" * signals
        raise InputError(f"there is no column {', '.join(missing)}", place=table.name, fix=fix)
    targets = [CLOSE_TARGET] if signals else TARGETS.values()
    wanted = [name for name in names if name in (*known, "flags", "timestamp") or _target_of(name) in targets]
    if twice := [name for name in wanted if wanted.count(name) > 1]:
        raise InputError(f"two columns are named {twice[0]}", place=table.name, fix="remove or rename one")
    at = {name: names.index(name) for name in wanted}
    when, symbol = TimeColumns((at.pop("origin"),)), at.pop("symbol")
    others = [at.pop(name) for name in ("flags", "timestamp") if name in at]
    sample = [row for row in table.head[header + 1 :] if len(row) == len(names)]
    columns = ColumnRoles(when, [PriceColumns(at)], symbol, also=others)
    return TableLayout(columns, names, table.head[: header + 1], sample, len(names))


def _read(table: RawTable, settings: Reading, signals: bool) -> Shelf:
    """The config's date order and decimal mark are about the price files, so they only settle what this one cannot."""
    layout = _layout(table, signals)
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


def _parts(table: RawTable, layout: TableLayout, times: TimeReader, numbers: NumberReader) -> Shelf:
    if not table.has_names:
        numbers.preview(row[column] for row in layout.sample for column in layout.columns.numbers)
    while True:
        parts = Shelf()
        with suppress(StartOver), closing(table.batches(layout, numbers.fast_mark)) as batches:
            for batch in batches:
                if len(part := _part(batch, layout, times, numbers)):
                    parts.add(part)
            return parts


def _part(batch: Batch, layout: TableLayout, times: TimeReader, numbers: NumberReader) -> pd.DataFrame:
    cells = {layout.names[column]: values for column, values in batch.columns.items()}
    if not len(cells["origin"]):
        return pd.DataFrame()
    try:
        origins = times.read(cells["origin"])
        offsets = times.offsets(origins)
        values = {name: numbers.read(cells[name], name != "step") for name in layout.columns.series[0].columns}
    except BadCell as error:
        raise error.at(batch.place) from None
    except pa.ArrowException as error:
        raise InputError(f"a column has the wrong type: {error}", place=batch.place(0), fix="write numbers") from None
    symbols = _symbols(cells["symbol"])
    is_filled = (origins != UNREAD) | ~np.isnan(list(values.values())).all(axis=0)  # not a blank line or a note
    faults = {"the symbol is blank": np.asarray(symbols == ""), "the origin is not a date or time": origins == UNREAD}
    for cause, is_bad in (faults | _faults(values)).items():
        if (is_bad & is_filled).any():
            raise InputError(
                cause, place=batch.place(int(np.argmax(is_bad & is_filled))), fix="correct or remove the row"
            )
    instants = np.where(np.isnan(offsets), UNREAD, origins - np.nan_to_num(offsets).astype(np.int64))
    part = pd.DataFrame(
        {
            "symbol": symbols,
            "origin": origins.view("datetime64[us]"),
            **values,
            "seen": "flags" in cells and np.asarray(pc.match_substring_regex(as_strings(cells["flags"]), SEEN)),
            "instant": instants.view("datetime64[us]"),
            "expected": _expected(cells.get("timestamp"), times, len(origins)).view("datetime64[us]"),
        }
    )
    return part[is_filled].astype({"step": np.int64} if "step" in values else {})


def _faults(values: Mapping[str, Floats]) -> dict[str, NDArray[np.bool_]]:
    may_be_blank = {SIGNAL, *(name for name in values if _target_of(name) not in (None, CLOSE_TARGET))}
    faults = {
        f"{name} is not a number": np.isinf(column) if name in may_be_blank else ~np.isfinite(column)
        for name, column in values.items()
    }
    if (steps := values.get("step")) is not None:
        is_whole = (steps >= 1) & (steps <= _FURTHEST_STEP) & (steps == steps.round())
        faults["the step is not a whole number from 1"] = ~is_whole
    for size in SIZES:
        columns = quantile_columns_of(size)
        for name in filter(values.__contains__, columns.values()):
            faults[f"{name} is negative, which no {size.name} can be"] = values[name] < 0
            if (median := values.get(columns[50])) is not None:
                faults[f"one of {name} and {columns[50]} is blank"] = np.isnan(values[name]) != np.isnan(median)
    for low, high in pairwise(sorted(filter(_target_of, values))):
        if _target_of(low) is _target_of(high):
            with np.errstate(invalid="ignore"):
                is_crossed = values[low] - values[high] > _ROUNDING * np.abs(values[high])
            faults[f"the quantiles are crossed: {low} is above {high}"] = is_crossed
    return faults


def _target_of(column: str) -> Target | None:
    """Of which it is a quantile."""
    return TARGETS.get(match[1]) if (match := _QUANTILE.fullmatch(column)) else None


def _expected(column: Any | None, times: TimeReader, rows: int) -> NDArray[np.int64]:
    """Nothing rests on this column, so it is read by a copy, which cannot change how the origins are read."""
    with suppress(BadCell, StartOver, pa.ArrowException):
        if column is not None:
            return deepcopy(times).read(column)
    return np.full(rows, UNREAD)


def _symbols(column: Any) -> "pd.Series[str]":
    encoded = pc.dictionary_encode(as_strings(column))
    names = pa.array([tidy(from_text(label)) for label in encoded.dictionary.to_pylist()], pa.string())
    return pd.Series(names.take(encoded.indices), dtype="string[pyarrow]")
