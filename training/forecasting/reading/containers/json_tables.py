"""The tables in a JSON or JSON Lines file, however deep an API's reply has them."""

from collections import defaultdict
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from operator import itemgetter
from typing import IO, Any, NamedTuple

from stagetune.training.files.packing import Member
from stagetune.training.files.records import read_records
from stagetune.training.forecasting.reading.cells.dates import looks_like_time
from stagetune.training.forecasting.reading.containers.table import BATCH_ROWS, HEAD_ROWS, Batch, FastMark, text_batch
from stagetune.training.forecasting.reading.layout.names import recognise
from stagetune.training.forecasting.reading.layout.table_layout import Row, TableLayout

_FEWEST_COLUMNS = 5
_DEEPEST = 10
_SURE_SYMBOLS = 3  # symbol, ticker and ticker symbol


class _Where(NamedTuple):
    keys: tuple[str, ...] = ()

    symbol: str | None = None
    """As a field above the table gives it."""

    label: str | None = None
    """From a field such as `code`, which may as well be a status: it counts only if it tells tables apart."""


@dataclass
class JsonTable:
    name: str
    title: str
    symbol: str | None
    rows: list[Row]
    has_names: bool
    separator = ""

    def __post_init__(self) -> None:
        self._place = ", ".join(filter(None, (self.name, self.title)))
        self.head: Sequence[Row] = self.rows[:HEAD_ROWS]

    def place(self, row: int) -> str:
        return f"{self._place}, row {number}" if (number := row + 1 - self.has_names) else self._place

    def batches(self, layout: TableLayout, fast_mark: FastMark) -> Generator[Batch, None, None]:
        for start in range(len(layout.above), len(self.rows), BATCH_ROWS):
            rows = self.rows[start : start + BATCH_ROWS]
            yield text_batch(rows, layout, lambda row, start=start: self.place(start + row))  # type: ignore[misc]


def json_tables(name: str, stream: IO[bytes], encoding: str | None) -> list[JsonTable]:
    """Rows under the same keys are one table, as are the pages of a reply."""
    records = [record for _, record in read_records(Member(name, 0, lambda: nullcontext(stream)), encoding)]
    found: dict[tuple[_Where, bool], list[Any]] = defaultdict(list)
    for where, row in _rows_in(records, _Where()):
        found[where, isinstance(row, dict)].append(row)
    shared: dict[tuple[str, ...], set[str]] = {}  # by the last key: what all paths to it have in common
    for where, _ in found:
        shared.setdefault(where.keys[-1:], set(where.keys)).intersection_update(where.keys)
    tables, labels = [], {where.label for where, _ in found} - {None}
    for (where, has_names), rows in found.items():
        if has_names:
            names = list(dict.fromkeys(name for row in rows for name in row))
            rows = [names, *([row.get(name) for name in names] for row in rows)]
        texts: list[Row] = [["" if cell is None else str(cell) for cell in row] for row in rows]
        symbol = where.symbol or (where.label if len(labels) > 1 else None)
        title = "/".join([key for key in where.keys if key not in shared[where.keys[-1:]]] or where.keys[-1:])
        tables.append(JsonTable(name, title, symbol, texts, has_names))
    return tables


def _rows_in(value: Any, where: _Where) -> Iterator[tuple[_Where, list[Any] | dict[str, Any]]]:
    if len(where.keys) > _DEEPEST:
        return
    if isinstance(value, list):
        for item in value:
            if _is_row(item):
                yield where, item
            elif isinstance(item, dict) and (record := _record(item)):
                yield where, record
            else:
                yield from _rows_in(item, where)
    elif isinstance(value, dict):
        where = _named(where, value)
        if records := _keyed_by_time(value) or _by_column(value) or _beside_names(value):
            yield from ((where, record) for record in records)
        else:
            for key, inner in value.items():
                yield from _rows_in(inner, where._replace(keys=(*where.keys, key)))


def _is_cell(value: Any) -> bool:
    return not isinstance(value, list | dict)


def _is_row(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(_is_cell, value))


def _record(item: Mapping[str, Any]) -> dict[str, Any]:
    """Its cells, with those of groups such as `mid: {o, h, l, c}`. Empty if it holds a table instead."""
    cells = {}
    for key, value in () if _are_numbered(item) else item.items():
        if _is_cell(value):
            cells[key] = value
        elif isinstance(value, dict) and all(map(_is_cell, value.values())) and not _are_numbered(value):
            cells |= {f"{key} {inner}": cell for inner, cell in value.items()}
        elif value and (not _is_row(value) or (len(cells) < _FEWEST_COLUMNS and _by_column(item))):
            return {}
    return cells


def _are_numbered(group: Mapping[str, Any]) -> bool:
    """Whether its keys are times or row numbers, and not names."""
    return bool(group) and ((first := next(iter(group))).isdecimal() or looks_like_time(first))


def _named(where: _Where, group: Mapping[str, Any]) -> _Where:
    """By one of its fields, or of a group of facts in it."""
    facts = [inner for inner in group.values() if isinstance(inner, dict) and not _are_numbered(inner)]
    fields = ((recognise(key), value) for each in (group, *facts) for key, value in each.items())
    named = [
        (known.rank, value) for known, value in fields if known and known.role == "symbol" and isinstance(value, str)
    ]
    if not named:
        return where
    rank, value = min(named, key=itemgetter(0))
    return where._replace(symbol=value) if rank < _SURE_SYMBOLS else where._replace(label=value)


def _keyed_by_time(group: Mapping[str, Any]) -> list[dict[str, Any]]:
    if not _are_numbered(group) or not all(isinstance(value, dict) for value in group.values()):
        return []
    records = [{"": key, **record} for key, value in group.items() if (record := _record(value))]
    return records if len(records) == len(group) else []


def _by_column(group: Mapping[str, Any]) -> list[dict[str, Any]]:
    """From a list for each column, or a column's cells by their times."""
    if not (rows := max(map(len, filter(_is_row, group.values())), default=0)):
        keyed = {name: cells for name, cells in group.items() if isinstance(cells, dict) and _are_numbered(cells)}
        keys = dict.fromkeys(key for cells in keyed.values() for key in cells if _is_cell(cells[key]))
        return [{"": key, **{name: cells.get(key) for name, cells in keyed.items()}} for key in keys]
    columns = {name: cells for name, cells in _lists(group, _DEEPEST) if len(cells) == rows}
    if len(columns) < _FEWEST_COLUMNS:
        return []
    return [dict(zip(columns, cells, strict=True)) for cells in zip(*columns.values(), strict=True)]


def _lists(group: Mapping[str, Any], depth: int) -> Iterator[tuple[str, list[Any]]]:
    for name, value in group.items():
        inner = value[0] if isinstance(value, list) and len(value) == 1 else value
        if _is_row(value):
            yield name, value
        elif isinstance(inner, dict) and depth:
            yield from _lists(inner, depth - 1)


def _beside_names(group: Mapping[str, Any]) -> list[dict[str, Any]]:
    """From a list of rows, a list of their names and perhaps an `index`."""
    lists = [value for value in group.values() if isinstance(value, list) and value]
    rows: list[list[Any]] = next((value for value in lists if all(map(_is_row, value))), [[]])
    fitting = (value for value in lists if len(value) == len(rows[0]) and value is not group.get("index"))
    if not (names := next((value for value in fitting if all(isinstance(name, str) for name in value)), None)):
        return []
    index = group.get("index") if _is_row(group.get("index")) else None
    keys = index if index and len(index) == len(rows) else [None] * len(rows)
    return [{"": key, **dict(zip(names, row, strict=False))} for key, row in zip(keys, rows, strict=True)]
