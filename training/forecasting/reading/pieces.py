"""Where each symbol's bars are among the parsed files, and reading them back."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
from numpy.typing import DTypeLike, NDArray

from stagetune.training.forecasting.data.zones import offsets_in
from stagetune.training.forecasting.reading.instruments import name_instruments
from stagetune.training.forecasting.reading.rules.quality import FACTOR, OFFSET, Values
from stagetune.training.forecasting.reading.spill import PART, WORD_BYTES, Form, Parsed, ParsedTable, RowRun, Spill
from stagetune.training.forecasting.reading.symbols import name_tables

Piece = tuple[Path, RowRun]
_CHUNK = 1 << 15
_SHORT_RUN = 100
_RUNS_AT_ONCE = 10_000


def find_pieces(parsed: Sequence[Parsed]) -> tuple[dict[str, list[Piece]], dict[str, list[str]]]:
    """By symbol: its pieces in the order they were read, and the first tables that they came from."""
    tables = [(each, table) for each in parsed for table in each.tables if table.rows]
    names = iter(name_tables([table for _, table in tables if table.is_unnamed]))
    pieces: dict[str, list[Piece]] = defaultdict(list)
    sources: dict[str, list[str]] = defaultdict(list)
    order: dict[Path, int] = {}

    def runs_of(file: Parsed, table: ParsedTable) -> tuple[list[str], NDArray[np.int64]]:
        symbols, runs = file.runs(table)
        if table.is_unnamed:
            name = next(names)
            symbols = [name + label for label in symbols]
        for symbol in symbols:
            if len(sources[symbol]) < 3:
                sources[symbol].append(table.name)
        return symbols, runs

    def add(path: Path, symbols: Sequence[str], runs: NDArray[np.int64], form: Form) -> None:
        order.setdefault(path, len(order))
        for code, times_at, values_at, rows in runs.tolist():
            pieces[symbols[code]].append((path, RowRun(times_at, values_at, rows, form)))

    for (is_scattered, form), group in groupby(tables, key=lambda pair: _kind(pair[1])):
        if not is_scattered:
            for file, table in group:
                add(file.path, *runs_of(file, table), form)
            continue
        # A file for each day: copied into long runs first, or every bar would be a piece of its own.
        joined = Parsed(parsed[0].path.with_name(f"regrouped-{uuid4().hex}"), [ParsedTable("", {})])
        with joined.path.open("wb") as stream:
            spill = Spill(stream)
            for file, table in group:
                _copy(file.path, *runs_of(file, table), spill, form.width)
            spill.finish_table(joined.tables[0])
        add(joined.path, *joined.runs(joined.tables[0]), form)
    if any(PART in label for label in pieces):
        for label, symbol in name_instruments(list(pieces), lambda label: read_times(pieces[label])).items():
            if label != symbol:
                sources[symbol] += sources.pop(label)
                pieces[symbol] += pieces.pop(label)
                pieces[symbol].sort(key=lambda piece: (order[piece[0]], piece[1].times_at))
    return pieces, sources


def _kind(table: ParsedTable) -> tuple[bool, Form]:
    """Whether its symbols are scattered, and its form."""
    runs = table.index[1]
    return runs > 1 and table.rows < _SHORT_RUN * runs, table.form


def _copy(path: Path, symbols: Sequence[str], runs: NDArray[np.int64], spill: Spill, width: int) -> None:
    renumbered = np.array([spill.code(symbol) for symbol in symbols], np.int32)
    for start in range(0, len(runs), _RUNS_AT_ONCE):
        words = np.memmap(path, np.int64, "r", shape=path.stat().st_size // WORD_BYTES)
        part = runs[start : start + _RUNS_AT_ONCE]
        codes, times_at, values_at, _ = np.repeat(part, part[:, -1], axis=0).T
        within = np.arange(len(codes)) - np.repeat(np.cumsum(part[:, -1]) - part[:, -1], part[:, -1])
        first_values = values_at // WORD_BYTES + width * within
        values = words[first_values[:, None] + np.arange(width)].view(np.float64)
        spill.add(renumbered[codes], words[times_at // WORD_BYTES + within], values)


def in_chunks(pieces: Sequence[Piece]) -> Iterator[list[Piece]]:
    chunk: list[Piece] = []
    rows = 0
    for piece in pieces:
        chunk.append(piece)
        rows += piece[1].rows
        if rows >= _CHUNK:
            yield chunk
            chunk, rows = [], 0
    if chunk:
        yield chunk


def gathered(pieces: Sequence[Piece], width: int, order: NDArray[np.intp]) -> Iterator[Values]:
    """The one case that holds a whole symbol in memory."""
    values = read_values(pieces, width)
    for start in range(0, len(order), _CHUNK):
        yield values.take(order[start : start + _CHUNK], axis=0)


def read_times(pieces: Sequence[Piece]) -> NDArray[np.int64]:
    return _read(pieces, "times_at", np.int64)


def width_of(pieces: Sequence[Piece]) -> int:
    """That holds the columns of each, and an offset for each bar if their zones differ."""
    forms = {run.form for _, run in pieces}
    return OFFSET + 1 if len({form.zone for form in forms}) > 1 else max(form.width for form in forms)


def read_values(pieces: Sequence[Piece], width: int) -> Values:
    parts = [_widened(list(own), width) for _, own in groupby(pieces, lambda piece: piece[1].form)]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _widened(pieces: Sequence[Piece], width: int) -> Values:
    first = pieces[0][1].form
    values = _read(pieces, "values_at", (np.float64, (first.width,)))
    if first.width == width:
        return values
    added = [np.full(len(values), np.nan), *([offsets_in(read_times(pieces), first.zone)] if width > OFFSET else [])]
    return np.column_stack([values, *added[first.width - FACTOR :]])


def _read(pieces: Sequence[Piece], offset: str, row_type: DTypeLike) -> NDArray[Any]:
    array = np.empty(sum(run.rows for _, run in pieces), row_type)
    done = 0
    for path, group in groupby(pieces, key=lambda piece: piece[0]):
        with path.open("rb") as stream:
            for _, run in group:
                part = array[done : done + run.rows]
                stream.seek(getattr(run, offset))
                if stream.readinto(part.data) != part.nbytes:
                    raise OSError(f"{path} was cut short while in use")
                done += run.rows
    return array
