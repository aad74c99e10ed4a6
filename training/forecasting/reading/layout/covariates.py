"""Where a table has covariates: beside its prices, or with only a time and perhaps a symbol."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import replace

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.reading.cells.ambiguity import shown
from stagetune.training.forecasting.reading.cells.dates import looks_like_time
from stagetune.training.forecasting.reading.layout.header import aligned, find_layout, matches, meanings_of, row_cells
from stagetune.training.forecasting.reading.layout.names import Meaning
from stagetune.training.forecasting.reading.layout.table_layout import ColumnRoles, Row, TableHead, TableLayout, fitted
from stagetune.training.forecasting.reading.layout.time_columns import find_time_columns
from stagetune.training.forecasting.reading.settings import OFF, PRICES, Reading


def named_columns(names: Row, settings: Reading) -> dict[str, int]:
    """By covariate."""
    return {name: found[0] for name in settings.extra.names if (found := matches(names, name))}


def covariate_layout(table: TableHead, settings: Reading) -> TableLayout | None:
    """None if it has none of them. `also` has their columns."""
    layout = None
    with suppress(InputError):
        layout = find_layout(table, settings.columns or {})
    if not (layout and layout.names):
        layout = layout_without_prices(table, settings)
    if not layout or not (columns := named_columns(layout.names, settings)):
        return None
    for name in columns:
        copies = matches(layout.names, name)
        if any(len(set(map(fitted(row, len(layout.names)).__getitem__, copies))) > 1 for row in layout.sample):
            raise InputError(f"several columns are named {shown(name)}", place=table.name, fix="rename all but one")
    return replace(layout, columns=replace(layout.columns, also=list(columns.values())))


def layout_without_prices(table: TableHead, settings: Reading) -> TableLayout | None:
    """For a file of covariates alone. The header is the last row above the dates that names one."""
    header, rows = None, table.head
    for index, row in enumerate(rows[:1] if table.has_names else rows) if settings.extra.names else ():
        if len(cells := row_cells(row)) > 1 and named_columns(cells, settings):
            header = index
        elif header is not None and any(map(looks_like_time, row)):
            break
    if header is None:
        return None
    try:
        return _below(table, header, settings)
    except InputError as error:
        raise InputError(error.cause, place=table.place(header), fix=error.fix) from None


def _below(table: TableHead, header: int, settings: Reading) -> TableLayout | None:
    names = list(row_cells(table.head[header]))
    dated = [row for row in table.head[header + 1 :] if any(looks_like_time(cell, serials=True) for cell in row)]
    names = aligned(names, dated, table.separator)
    sample = [fitted(row, len(names)) for row in dated or table.head[header + 1 :]]
    # A column's number in `data.columns` is about the price files.
    by_name = {role: name for role, name in settings.chosen.items() if isinstance(name, str)}
    taken = set(named_columns(names, settings).values())
    found: dict[str, list[tuple[int, Meaning]]] = defaultdict(list)
    for column, meaning in enumerate(meanings_of(names, by_name)):
        if meaning and column not in taken:
            found[meaning.role].append((column, meaning))
    if sum(any(not meaning.qualifier for _, meaning in found[role]) for role in PRICES) > 1:
        return None  # a price file with a fault, which the reader of bars will name
    for candidates in found.values():
        candidates.sort(key=lambda pair: pair[1].rank)
    is_off = (settings.columns or {}).get("symbol") == OFF
    symbol = None if is_off else next((column for column, _ in found["symbol"]), None)
    chosen = {role: column for role, name in by_name.items() for column in matches(names, name)[:1]}
    when = find_time_columns(names, found, sample, chosen, taken, symbol)
    return TableLayout(ColumnRoles(when, [], symbol), names, table.head[: header + 1], sample, len(names))
