"""Finds the header among titles and notes, and joins one that takes several rows."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import accumulate

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.reading.cells.ambiguity import shown
from stagetune.training.forecasting.reading.cells.dates import looks_like_time, parse_clock
from stagetune.training.forecasting.reading.cells.numbers import count_numbers, is_blank, is_number, tidy
from stagetune.training.forecasting.reading.layout.adjusted import with_adjustments
from stagetune.training.forecasting.reading.layout.headerless import columns_by_content
from stagetune.training.forecasting.reading.layout.names import CURRENCIES, Meaning, key, recognise
from stagetune.training.forecasting.reading.layout.roles import CHOSEN, columns_by_name
from stagetune.training.forecasting.reading.layout.table_layout import Row, TableHead, TableLayout, fitted
from stagetune.training.forecasting.reading.settings import FIELDS, OFF, PRICES, Role

Chosen = Mapping[Role, int | str]
_SYMBOL_ROWS = ("ticker", "tickers", "symbol", "symbols")
_EXTRA_HEADER_ROWS = 3


def find_layout(table: TableHead, chosen: Chosen, head: Sequence[Row] | None = None) -> TableLayout:
    """`chosen` is `data.columns`. `head` stands in for the table's first rows."""
    off = [role for role, choice in chosen.items() if choice == OFF]
    layout = _find(table, head or table.head, {role: choice for role, choice in chosen.items() if role not in off})
    return replace(layout, columns=layout.columns.without(off)) if off else layout


def _find(table: TableHead, rows: Sequence[Row], chosen: Chosen) -> TableLayout:
    header = 0 if table.has_names else _find_header(rows, chosen)
    first_bar = next((index for index, row in enumerate(rows) if _is_bar(row)), None) if header is None else None
    try:
        if header is not None:
            return _with_header(table, rows, header, chosen)
        if first_bar is None:
            if (header := next((index for index in range(len(rows)) if _names_a_table(rows, index)), None)) is not None:
                return _with_header(table, rows, header, chosen)
            cause = "found neither a header with open, high, low and close nor a row with a date and prices"
            if not all("".join(cell.split()).isprintable() for row in rows for cell in row):
                cause = "this is a binary file, not a table"
            raise InputError(cause, fix="if it is not a price file, move it or leave it out with a glob in data.path")
        width, sample = _sample(rows[first_bar:])
        above = rows[first_bar - 1] if first_bar else []
        is_numbered = all(isinstance(chosen.get(role), int) for role in PRICES)
        words = sum(not is_blank(cell) and not is_number(cell) for cell in above)
        if words >= min(width, max(4, width - 1)) and not is_numbered:
            return _with_header(table, rows, header := first_bar - 1, chosen)
        # A first bar with a bad date or blank prices must not pass for a title. Column numbers are a header of sorts.
        while first_bar and _is_damaged_bar(rows[first_bar - 1], width):
            first_bar -= 1
        return TableLayout(columns_by_content(sample, chosen), [], rows[:first_bar], sample, width)
    except InputError as error:
        row = first_bar if header is None else header
        raise InputError(error.cause, place=table.name if row is None else table.place(row), fix=error.fix) from None


def _is_bar(row: Row) -> bool:
    return count_numbers(row) >= 3 and (looks_like_time(row[0], serials=True) or any(map(looks_like_time, row)))


def _is_damaged_bar(row: Row, width: int) -> bool:
    numbers = [cell.strip() for cell in row if is_number(cell)]
    is_numbering = numbers in ([str(number) for number in range(first, first + len(numbers))] for first in (0, 1))
    return len(row) == width and (looks_like_time(row[0]) or (len(numbers) >= 4 and not is_numbering))


def _names_a_table(rows: Sequence[Row], index: int) -> bool:
    roles = {meaning.role for meaning in map(recognise, rows[index]) if meaning}
    has_numbers = any(count_numbers(row) and looks_like_time(row[0]) for row in rows[index + 1 : index + 2])
    return "timestamp" in roles and (has_numbers or not roles.isdisjoint(PRICES))


def meanings_of(names: Row, chosen: Chosen) -> list[Meaning | None]:
    meanings = [recognise(name) for name in names]
    for role, choice in chosen.items():
        for column in matches(names, choice):
            meanings[column] = Meaning(role, CHOSEN)
    return meanings


def matches(names: Row, choice: int | str) -> list[int]:
    if isinstance(choice, int):
        return [choice - 1] if choice <= len(names) else []
    exact = [column for column, name in enumerate(names) if name.strip() == choice.strip()]
    return exact or [column for column, name in enumerate(names) if key(name) and key(name) == key(choice)]


def row_cells(row: Row) -> Row:
    """Some exports separate the names in another way than the numbers."""
    if not row or any(cell.strip() for cell in row[1:]):
        return row
    cells = re.split(r"[\t;,|，]", row[0])
    return cells if len(cells) > 1 else row[0].split()


def _find_header(rows: Sequence[Row], chosen: Chosen) -> int | None:
    by_name = _by_name(chosen)
    best, best_score, bars = None, (1, 0), 0
    for index, row in enumerate(rows):
        if count_numbers(row) >= 3:
            bars += _is_bar(row)
            if bars == 3 or (bars and best_score[0] == len(PRICES)):
                break
        elif not bars or best is None:
            roles = {meaning.role for meaning in meanings_of(row_cells(row), by_name) if meaning}
            score = (len(roles.intersection(PRICES)), int(row_cells(row) is row))  # a title may name the prices too
            if score[0] > 1 and score >= best_score:
                best, best_score = index, score
    if best is not None and sum(map(_is_bar, rows[:best])) > 1:
        return None
    return best


def _continues_header(row: Row) -> bool:
    filled = [tidy(cell) for cell in row if cell.strip()]
    if not filled or key(row[0]) in _SYMBOL_ROWS:
        return True
    if count_numbers(row) < 3:
        return not any(map(looks_like_time, filled))
    return not row[0].strip() and all(map(str.isdecimal, filled)) and len(set(filled)) <= len(filled) / 4


def _sample(rows: Sequence[Row]) -> tuple[int, list[Row]]:
    """The usual width of the rows, and the rows that have it. Notes below the table do not count."""
    widths = Counter(len(row) for row in rows[:5] if count_numbers(row) >= 3) or Counter(map(len, rows))
    width = widths.most_common(1)[0][0] if widths else 0
    sample = [row for row in rows if len(row) == width and any(row)]
    while sample and count_numbers(sample[-1]) < 3:
        sample.pop()
    return width, sample


def _with_header(table: TableHead, rows: Sequence[Row], header: int, chosen: Chosen) -> TableLayout:
    start = header + 1
    end = start if table.has_names else min(len(rows), start + _EXTRA_HEADER_ROWS)
    while start < end and _continues_header(rows[start]):
        start += 1
    width, sample = _sample(rows[start:])
    names = aligned(list(row_cells(rows[header])), sample, table.separator)
    others = [fitted(row, len(names)) for row in (*rows[header + 1 : start], *rows[max(0, header - 2) : header][::-1])]
    names, meanings = _joined(names, others, chosen)
    numbered = {role: column for role, choice in chosen.items() for column in matches(names, choice)[:1]}
    whole = sample if width >= len(names) else [fitted(row, len(names)) for row in sample]
    columns = columns_by_name(names, meanings, whole, numbered)
    if len(columns.series) == 1 and columns.symbol is None:
        close = columns.series[0].columns["close"]
        symbol = next((tidy(row[close]) for row in others if key(row[0]) in _SYMBOL_ROWS and row[close]), None)
        if symbol is None and start > header + 1 and not others[0][columns.when.date[0]].strip():
            symbol = None if _is_a_unit(others[0][close]) else tidy(others[0][close])
        if symbol and all(row[column] == row[close] for row in others[:1] for column in columns.numbers):
            columns = replace(columns, series=[replace(columns.series[0], symbol=symbol)])
    columns = with_adjustments(columns, _spread(names), [_spread(row) for row in others], whole, numbered)
    if width <= columns.used[-1]:
        width, sample = len(names), []
    return TableLayout(columns, names, rows[:start], sample, width)


def _is_a_unit(cell: str) -> bool:
    return not key(cell) or key(cell) in CURRENCIES or not re.fullmatch(r"[A-Z0-9^.=:/&_-]+", tidy(cell))


def aligned(names: list[str], sample: Sequence[Row], separator: str) -> list[str]:
    """Gives a name to the cells that have none: R's row names, and the time of day where spaces separate."""
    if not sample or not separator:
        return names
    row = sample[0]
    filled = max(column + 1 for column, cell in enumerate(row) if cell.strip())
    times = [column for column, name in enumerate(names) if (known := recognise(name)) and known.role == "timestamp"]
    if separator == " " and filled > len(names):
        after_date = times[0] + 1 if times else 1
        if ":" in row[after_date] and parse_clock(row[after_date]):
            names.insert(after_date if times else 0, "time")
            names[:0] = [] if times else ["date"]
    if filled == len(names) + 1 and looks_like_time(row[times[0] + 1 if times else 0]):
        names.insert(0, "")
    if filled > len(names):
        raise InputError(
            f"the header has {len(names)} names, but the rows have {filled} cells, as in {shown(separator.join(row))}",
            fix="name every column, and put quotes around numbers and dates that hold the separator",
        )
    return names


def _joined(names: list[str], others: Sequence[Row], chosen: Chosen) -> tuple[list[str], list[Meaning | None]]:
    """The names and their meanings, with what the header's other rows add: a wide table's symbols, the date's name."""
    wide = (_wide(names, labels, chosen) for labels in others)
    meanings = next(filter(None, wide), None) or meanings_of(names, chosen)
    names = list(names)
    for column, name in enumerate(names):
        # Above its dates, yfinance writes "Price" and "Ticker": the names of the header's own rows.
        if key(name) == "price" or not (name.strip() or meanings[column]):
            cells = [row[column] for row in others if key(row[column]) not in _SYMBOL_ROWS]
            for cell, meaning in zip(cells, meanings_of(cells, _by_name(chosen)), strict=True):
                if meaning and not meaning.qualifier and (meaning.role == "timestamp" or not name.strip()):
                    names[column], meanings[column] = cell, meaning
                    break
    return names, meanings


def _by_name(chosen: Chosen) -> Chosen:
    return {role: choice for role, choice in chosen.items() if isinstance(choice, str)}


def _spread(row: Row) -> list[str]:
    """A merged cell has its text in its first column only."""
    spread: accumulate[str] = accumulate(map(str.strip, row), lambda left, cell: cell or left)
    return list(spread)


def _wide(names: Row, labels: Row, chosen: Chosen) -> list[Meaning | None] | None:
    meanings = meanings_of(_spread(names), chosen)
    symbols = _spread(labels)
    for column, meaning in enumerate(meanings):
        if not (names[column].strip() or labels[column].strip()):
            meanings[column] = None
        elif meaning and meaning.role in FIELDS and not meaning.qualifier:
            meanings[column] = replace(meaning, qualifier=tidy(symbols[column]))
    found = {(meaning.qualifier, meaning.role) for meaning in meanings if meaning and meaning.role in PRICES}
    complete = [symbol for symbol, count in Counter(symbol for symbol, _ in found).items() if count == len(PRICES)]
    return meanings if len(set(complete).intersection(map(tidy, symbols)) - {""}) > 1 else None
