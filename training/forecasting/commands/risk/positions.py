"""Reads a portfolio: a table with a symbol and a weight in each row."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from difflib import get_close_matches
from itertools import chain, dropwhile, islice
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa

from stagetune.training.base.errors import InputError
from stagetune.training.files.delimited import DELIMITERS, SAMPLE_ROWS, read_rows, trial_split
from stagetune.training.files.packing import Readable, open_bytes, plain_name, random_access
from stagetune.training.files.records import holds_records, read_records
from stagetune.training.files.spreadsheet import from_text
from stagetune.training.files.text import open_text
from stagetune.training.forecasting.reading.cells.ambiguity import BadCell, StartOver, shown
from stagetune.training.forecasting.reading.cells.numbers import NumberReader, tidy
from stagetune.training.forecasting.reading.containers.workbook import sheets
from stagetune.training.forecasting.reading.layout.names import key
from stagetune.training.sources.listing import list_files

Source: TypeAlias = str | pd.DataFrame | pd.Series | Mapping[str, float]

_Row = tuple[str, list[str]]
"""A place, and its cells."""

_SYMBOLS = ("symbol", "ticker")
_WEIGHTS = {"weight": 1, "weights": 1, "weightpct": 0.01, "pctweight": 0.01}
_NO_POSITIONS = ("cash", "total", "sum")
_FORM = "write a header `symbol,weight`, then a row such as `AAPL,0.25` for each position"


class Positions:
    def __init__(self, source: Source) -> None:
        self.name, rows, separator = _rows_of(source)
        rows = dropwhile(lambda row: not _is_header(row[1]), rows)
        if not (header := next(rows, None)):
            raise InputError("there are no columns symbol and weight", place=self.name, fix=_FORM)
        symbol, weight = _column(header, _SYMBOLS), _column(header, _WEIGHTS)
        self._places, self._symbols, cells = [], [], []
        for place, row in rows:
            if any(map(tidy, row[len(header[1]) :])):
                fix = "write a weight with a decimal point, or put it in quotes"
                raise InputError(f"{len(row)} cells where the header has {len(header[1])}", place=place, fix=fix)
            name, number = (tidy(row[column]) if column < len(row) else "" for column in (symbol, weight))
            if (name or number) and not name.startswith("#") and not _is_header(row):
                self._places.append(place)
                self._symbols.append(tidy(from_text(row[symbol].strip())) if name else "")
                cells.append(number)
        self._weights = self._numbers(cells, separator, _WEIGHTS[key(header[1][weight])])

    def weights(self, known: Collection[str]) -> dict[str, float]:
        """By symbol, without those of 0. Several rows of one symbol add up."""
        totals: dict[str, float] = defaultdict(float)
        folded = {symbol.casefold(): symbol for symbol in known}
        is_unambiguous = len(folded) == len(known)
        for place, symbol, weight in zip(self._places, self._symbols, self._weights.tolist(), strict=True):
            symbol = folded.get(symbol.casefold(), symbol) if is_unambiguous else symbol
            if symbol not in known and key(symbol) in _NO_POSITIONS:
                continue
            if symbol not in known and weight:
                near = get_close_matches(symbol, known, 1)
                fix = f"is {near[0]} meant?" if near else "add its bars, or remove the row"
                raise InputError(f"data.path has no symbol {shown(symbol)}", place=place, fix=fix)
            totals[symbol] += weight
        if not (held := {symbol: weight for symbol, weight in totals.items() if weight}):
            raise InputError("there is no position with a weight", place=self.name, fix=_FORM)
        return held

    def _numbers(self, cells: list[str], separator: str, unit: float) -> np.ndarray:
        column = pa.array([cell.replace("%", "").strip() for cell in cells], pa.string())
        reader, numbers = NumberReader(None, separator), None
        while numbers is None:
            try:
                numbers = reader.read(column, is_price=True)
            except StartOver:
                continue
            except BadCell as error:
                error = BadCell(error.row, error.cause, "write every weight as a number, with the same decimal mark")
                raise error.at(self._places.__getitem__) from None
        if cell := reader.ambiguity():
            cause = f"{shown(cell)} could have a decimal mark or a thousands mark"
            raise InputError(cause, place=self.name, fix="write it with a decimal point and four decimals")
        if len(blank := np.flatnonzero(~np.isfinite(numbers))):
            raise InputError("there is no weight", place=self._places[blank[0]], fix="write one, or remove the row")
        weights: np.ndarray = numbers * [0.01 if "%" in cell else unit for cell in cells]
        return weights


def _rows_of(source: Source) -> tuple[str, Iterator[_Row], str]:
    """Its name, its rows, and the separator of a text file."""
    if isinstance(source, pd.Series | Mapping):
        source = pd.DataFrame(list(source.items()), columns=["symbol", "weight"])
    if isinstance(source, pd.DataFrame):
        frame = source.reset_index(allow_duplicates=True) if source.index.name else source
        rows = [frame.columns, *frame.itertuples(index=False)]
        return "positions", ((f"positions, row {number}", _texts(row)) for number, row in enumerate(rows)), ""
    if not isinstance(source, str):
        fix = "pass a file's path, a DataFrame, or a dict of weights by symbol"
        raise InputError(f"this is a {type(source).__name__}", place="positions", fix=fix)
    file, *others = list_files(source)
    if others:
        raise InputError("there are several files", place=source, fix="name the one that holds the positions")
    if holds_records(file):
        return file.name, _record_rows(file), ""
    if plain_name(file.name).lower().endswith((".xlsx", ".xlsm")):
        return file.name, _sheet_rows(file), ""
    with open_text(file, None) as text:
        lines = list(islice(text, SAMPLE_ROWS))
    has_header = (mark for line in lines for mark in DELIMITERS if any(map(_is_header, trial_split([line], mark))))
    separator = next(has_header, ",")
    return file.name, ((f"{file.name}, line {line}", row) for line, row in read_rows(file, separator, None)), separator


def _record_rows(file: Readable) -> Iterator[_Row]:
    """JSON may also be one object of weights by symbol."""
    names: list[str] = []
    for place, record in read_records(file):
        if not isinstance(record, dict):
            raise InputError("this is not an object", place=place, fix='write {"symbol": "AAPL", "weight": 0.25}')
        if not names and not _is_header(list(record)):
            yield from ((place, _texts(row)) for row in chain([("symbol", "weight")], record.items()))
            continue
        if not names:
            yield place, (names := list(record))
        yield place, _texts(map(record.get, names))


def _sheet_rows(file: Readable) -> Iterator[_Row]:
    with open_bytes(file) as stream, random_access(stream) as seekable:
        found = [sheet for sheet in sheets(file.name, seekable) if any(map(_is_header, sheet.head))]
        if len(found) > 1:
            cause = f"the sheets {found[0].title} and {found[1].title} both hold positions"
            raise InputError(cause, place=file.name, fix="save one by itself")
        yield from ((sheet.place(number), row) for sheet in found for number, row in enumerate(sheet.rows()))


def _texts(values: Iterable[Any]) -> list[str]:
    return ["" if value is None or value != value else str(value) for value in values]


def _is_header(cells: Iterable[str]) -> bool:
    names = {key(cell[:40]) for cell in cells}
    return not names.isdisjoint(_SYMBOLS) and not names.isdisjoint(_WEIGHTS)


def _column(header: _Row, names: Collection[str]) -> int:
    keys = [key(cell) for cell in header[1]]
    name = next(name for name in names if name in keys)
    if keys.count(name) > 1:
        raise InputError(f"two columns are named {name}", place=header[0], fix="remove or rename one")
    return keys.index(name)
