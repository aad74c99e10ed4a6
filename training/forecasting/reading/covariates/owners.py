"""Whose rows are whose. A table without a symbol column is of the symbol that its name has, or else of the market."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.data.bars import Bars
from stagetune.training.forecasting.data.series import Floats
from stagetune.training.forecasting.reading.cells.numeric_times import Micros
from stagetune.training.forecasting.reading.covariates.tables import MARKET
from stagetune.training.forecasting.reading.layout.names import key
from stagetune.training.forecasting.reading.pieces import Piece, find_pieces, read_times, read_values
from stagetune.training.forecasting.reading.spill import Parsed, ParsedTable
from stagetune.training.forecasting.reading.symbols import name_tables


@dataclass(frozen=True, eq=False)
class Part:
    """The rows of one label, in the price files or in the others."""

    label: str
    place: str
    pieces: Sequence[Piece]
    has_bars: bool

    tables: Sequence[ParsedTable]
    """Those that it is named after. None if a column gives its symbol."""

    def read(self) -> tuple[Micros, Floats]:
        return read_times(self.pieces), read_values(self.pieces, self.pieces[0][1].form.width)


def find_parts(parsed: Sequence[Parsed], has_bars: bool) -> list[Part]:
    files = [replace(file, tables=[each for each in file.tables if each.has_bars == has_bars]) for file in parsed]
    unnamed = [table for file in files for table in file.tables if table.rows and table.is_unnamed]
    by_name = defaultdict(list)
    for table, name in zip(unnamed, name_tables(unnamed), strict=True):
        by_name[name].append(table)
    pieces, sources = find_pieces(files)
    return [Part(label, ", ".join(sources[label]), own, has_bars, by_name[label]) for label, own in pieces.items()]


def owners(parts: Sequence[Part], bars: Bars, names: Sequence[str]) -> Iterator[tuple[Part, str, list[str]]]:
    """Each part that is of use, its symbol or MARKET, and the columns that it may give."""
    spellings = {symbol.casefold(): symbol for symbol in bars.symbols}
    symbols = {part: _symbol(part, bars, spellings, names) for part in parts}
    yield from ((part, symbol, list(names)) for part, symbol in symbols.items() if symbol)
    for name in names:
        holders = [part for part in parts if any(name in table.columns for table in part.tables)]
        if not holders or any(symbols[part] for part in holders):
            continue  # the others are then of symbols that have no bars here
        if len(holders) > 1:
            raise InputError(
                f"{name} is in several files that have no symbol column, and none is named after a symbol",
                place=", ".join(part.place for part in holders[:3]),
                fix="add a symbol column, name each file after its symbol, or join them if they are of the market",
            )
        yield holders[0], MARKET, [name]


def _symbol(part: Part, bars: Bars, spellings: dict[str, str], names: Sequence[str]) -> str | None:
    if part.label in bars or part.label == MARKET:
        is_a_column = part.tables and not part.has_bars and key(part.label) in map(key, names)
        return None if is_a_column else part.label  # vix.csv is of the market, even beside the VIX's own bars
    if not part.tables or (part.label.casefold() in spellings and key(part.label) not in map(key, names)):
        return spellings.get(part.label.casefold())
    # Such as funding/BTC-USD, BTC-USD_funding or BTC-USD/funding. The longest wins, since BTC may be a symbol too.
    label = "/".join([*part.tables[0].name.split("/")[:-1], part.label])
    edges = np.array([-1, *(mark.start() for mark in re.finditer(r"[-_./ ]", label)), len(label)])
    stretches = (label[first + 1 : end] for first in edges for end in edges[edges > first])
    return max(filter(bars.__contains__, stretches), key=len, default=None)
