"""Works out the columns of a table without names, such as Binance's and MetaTrader's, from its first bars."""

from collections.abc import Mapping, Sequence
from functools import partial

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.reading.cells.ambiguity import shown
from stagetune.training.forecasting.reading.cells.dates import looks_like_time, parse_moment
from stagetune.training.forecasting.reading.cells.numbers import is_number, tidy
from stagetune.training.forecasting.reading.cells.times import TimeColumns
from stagetune.training.forecasting.reading.layout.evidence import are_bars, cells, is_worth, share_of_bars, values
from stagetune.training.forecasting.reading.layout.table_layout import ColumnRoles, PriceColumns, Row
from stagetune.training.forecasting.reading.layout.time_columns import holds_clocks
from stagetune.training.forecasting.reading.settings import FIELDS, PRICES, Role

_ORDERS = (  # where open, high, low and close stand; the high and the low give each order away
    (0, 1, 2, 3),
    (0, 2, 3, 1),  # Bitfinex, KuCoin
    (2, 1, 0, 3),  # Coinbase
)
_BY_NUMBER = "add a header, or number the columns from 1: data.columns: {timestamp: 1, open: 2, high: 3, ...}"


def columns_by_content(sample: Sequence[Row], chosen: Mapping[Role, int | str]) -> ColumnRoles:
    first = sample[0]
    given: dict[str, int] = {role: choice - 1 for role, choice in chosen.items() if isinstance(choice, int)}
    if beyond := [role for role, column in given.items() if column >= len(first)]:
        raise InputError(f"data.columns.{beyond[0]} is beyond the {len(first)} columns", fix="count the columns from 1")
    date = given.get("timestamp", _date_column(sample))
    later = [column for column in range(date + 1, len(first)) if cells(sample, column, 1)]
    clock = given.get("time", later[0] if later and _is_clock(sample, date, later) else None)
    numbers = [column for column in later if column != clock and is_number(cells(sample, column, 1)[0])]
    columns: dict[str, int] = {role: given[role] for role in FIELDS if role in given}
    if not all(role in given for role in PRICES):
        columns = _prices(sample, numbers) | columns
    rest = [column for column in numbers if column > max(columns[role] for role in PRICES)]
    columns = _volume_and_amount(sample, [c for c in rest if c not in given.values()], columns["close"]) | columns
    symbol = given.get("symbol", _symbol_column(sample, date, [clock, *numbers], min(columns.values())))
    return ColumnRoles(TimeColumns((date,), clock), [PriceColumns(columns, volume_in_quote=True)], symbol)


def _date_column(sample: Sequence[Row]) -> int:
    """A six-digit code such as 300112 can pass for a date, so a plainer date after it wins."""
    row = sample[0]
    dates = [column for column, cell in enumerate(row[:4]) if looks_like_time(cell, serials=column == 0)]
    plain = [column for column in dates[:2] if column - dates[0] < 2 and not is_number(row[column])]
    plain += [column for column in dates[:2] if len(tidy(row[column])) >= 8 and tidy(row[column]).isdecimal()]
    if not dates:
        raise InputError(f"there is no header, and no date at the start of {shown(', '.join(row))}", fix=_BY_NUMBER)
    return min(plain, default=dates[0])


def _is_clock(sample: Sequence[Row], date: int, later: Sequence[int]) -> bool:
    moment = parse_moment(sample[0][date])
    if not holds_clocks(sample, later[0]) or (moment and moment.clock):
        return False
    cell = tidy(sample[0][later[0]])
    if not is_number(cell):
        return True
    # 930 could be a price. It is a time if the prices follow it and do not start with it.
    return cell.isdecimal() and len(later) > 4 and are_bars(sample, later[1:5]) and not are_bars(sample, later[:4])


def _prices(sample: Sequence[Row], numbers: Sequence[int]) -> dict[str, int]:
    if len(numbers) >= len(PRICES):
        prices = max(([numbers[place] for place in order] for order in _ORDERS), key=partial(share_of_bars, sample))
        if are_bars(sample, prices):
            return dict(zip(PRICES, prices, strict=True))
    cause = "there is no header, and the numbers after the date are not open, high, low and close"
    raise InputError(f"{cause}; trades, and closes alone, are not read", fix=_BY_NUMBER)


def _volume_and_amount(sample: Sequence[Row], rest: Sequence[int], close: int) -> dict[str, int]:
    if rest and _follows_price(sample, rest[0], close):  # an adjusted close, or an average price
        rest = rest[1:]
    if not rest:
        return {}
    amount = next((c for c in rest[1:] if any(is_worth(sample, rest[0], c, close, lot) for lot in (1, 100))), None)
    return {"volume": rest[0]} if amount is None else {"volume": rest[0], "amount": amount}


def _follows_price(sample: Sequence[Row], column: int, close: int) -> bool:
    rows = values(sample, column, close)
    ratios = [value / price for value, price in rows]
    moves = len({value for value, _ in rows}) > 1 and any(value % 1 for value, _ in rows)
    return len(ratios) >= 3 and moves and max(ratios) < min(1.1 * min(ratios), 1.1)


def _symbol_column(sample: Sequence[Row], date: int, others: Sequence[int | None], prices: int) -> int | None:
    for column in range(prices):
        if column != date and column not in others and (found := cells(sample, column)):
            is_row_number = all(map(str.isdecimal, found)) and len(found[0]) < 6 and len(set(found)) == len(found)
            if not is_row_number and (column < date or not looks_like_time(found[0])):
                return column
    return None
