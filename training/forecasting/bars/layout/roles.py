"""Chooses among named columns. Where names leave a choice, the first bars decide."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from stagetune.training.forecasting.bars.layout.evidence import cells, is_worth, mostly_positive, price_ratio
from stagetune.training.forecasting.bars.layout.names import (
    CURRENCIES,
    PERHAPS_AMOUNTS,
    TICKS,
    Candidates,
    Meaning,
    key,
    recognise,
)
from stagetune.training.forecasting.bars.layout.table_layout import (
    ColumnRoles,
    PriceColumns,
    Row,
    missing,
)
from stagetune.training.forecasting.bars.layout.time_columns import find_time_columns
from stagetune.training.forecasting.bars.settings import FIELDS, PRICES, Role
from stagetune.training.pipeline.errors import InputError

CHOSEN = -1
"""The rank of a column that `data.columns` names."""

_VERSIONS = ("mid", "bid", "b", "ask", "a", "usd", "adj", "adjusted", "qfq", "hfq", "前复权", "后复权")
"""Where several sets of prices are of one symbol, the first of these is read."""

_FIRST_DOUBTFUL = min(name.rank for word in PERHAPS_AMOUNTS if (name := recognise(word)))


def columns_by_name(
    names: Row, meanings: Sequence[Meaning | None], sample: Sequence[Row], chosen: Mapping[Role, int]
) -> ColumnRoles:
    found: dict[str, list[tuple[int, Meaning]]] = defaultdict(list)
    for column, meaning in sorted(((c, m) for c, m in enumerate(meanings) if m), key=lambda pair: pair[1].rank):
        found[meaning.role].append((column, meaning))
    series = _wide_series(found) or [_single_series(names, found, sample, chosen)]
    when = find_time_columns(
        names, found, sample, chosen, taken={column for one in series for column in one.columns.values()}
    )
    if len(series) > 1:
        return ColumnRoles(when, series)
    filled = (column for column, _ in found["symbol"] if cells(sample, column, 1) and column not in when.columns)
    return ColumnRoles(when, series, chosen.get("symbol", next(filled, None)))


def _sets(found: Candidates) -> dict[str, dict[str, int]]:
    """The complete sets of prices, by what their names share."""
    sets: dict[str, dict[str, int]] = defaultdict(dict)
    for role in FIELDS:
        for column, meaning in found[role]:
            sets[meaning.qualifier].setdefault(role, column)
    return {qualifier: columns for qualifier, columns in sets.items() if all(role in columns for role in PRICES)}


def _wide_series(found: Candidates) -> list[PriceColumns]:
    sets = _sets(found)
    if len(sets) < 2 or "" in sets:
        return []
    # As capitals, A and B are symbols, and so are MID and USD among other symbols.
    if all(key(name) in (*_VERSIONS, *CURRENCIES) and name not in ("A", "B") for name in sets):
        return []
    return [PriceColumns(columns, symbol) for symbol, columns in sets.items()]


def _single_series(names: Row, found: Candidates, sample: Sequence[Row], chosen: Mapping[Role, int]) -> PriceColumns:
    sets = _sets(found)
    order = {version: rank for rank, version in enumerate(("", *_VERSIONS))}
    version = min(sets, key=lambda qualifier: order.get(key(qualifier), len(order)), default=None)
    columns: dict[str, int] = {}
    for role in PRICES:
        plain = [column for column, meaning in found[role] if not meaning.qualifier]
        qualified = [column for column, meaning in found[role] if meaning.qualifier and not meaning.is_another_thing]
        # "Close (USD)" is a better close than a bare "Price".
        candidates = [column for column, _ in found[role] if column in plain + qualified * (len(qualified) == 1)]
        if role in chosen:
            columns[role] = chosen[role]
        elif version is not None:
            columns[role] = sets[version][role]
        elif candidates:
            columns[role] = candidates[0]
    if absent := [role for role in PRICES if role not in columns]:
        raise missing(absent, names)
    _refuse_rivals(names, columns, sample, chosen)
    volume, amount, in_quote = _volume_and_amount(names, found, sample, version or "", columns["close"])
    for role, column in (("volume", chosen.get("volume", volume)), ("amount", chosen.get("amount", amount))):
        if column is not None:
            columns[role] = column
    return PriceColumns(columns, volume_in_quote=in_quote or "amount" in chosen)


def _refuse_rivals(names: Row, prices: Mapping[str, int], sample: Sequence[Row], chosen: Mapping[Role, int]) -> None:
    """A repeated column is harmless. A second set of other prices under the same names is not."""
    if all(role in chosen for role in PRICES):
        return
    for column in prices.values():
        twins = [other for other, name in enumerate(names) if other != column and key(name) == key(names[column])]
        if all(cells(sample, twin) in ([], cells(sample, column)) for twin in twins):
            return
    raise InputError(
        "the prices appear several times with different values, and nothing says whose they are",
        fix="put a row of symbols above the names, or pick one set by number: data.columns: {open: 2, high: 3, ...}",
    )


def _volume_and_amount(
    names: Row, found: Candidates, sample: Sequence[Row], version: str, close: int
) -> tuple[int | None, int | None, bool]:
    def fitting(role: str) -> list[tuple[int, Meaning]]:
        fits = [pair for pair in found[role] if pair[1].qualifier == version or not pair[1].is_another_thing]
        return sorted(fits, key=lambda pair: pair[1].qualifier != version)

    volumes = [column for column, _ in fitting("volume")]
    in_quote = [
        column for column, name in fitting("volume") if key(name.qualifier) in CURRENCIES and name.qualifier != version
    ]
    volume = next((column for column in volumes if column not in in_quote), None)
    amount = None
    if len(volumes) > 1:
        # "Volume BTC" beside "Volume": the one that is worth the other at the bar's price is the amount.
        pairs = [(a, b) for a in volumes[:4] for b in volumes[:4] if a != b and is_worth(sample, a, b, close)]
        if len(pairs) == 1:
            volume, amount = pairs[0]
        elif volume is not None and not mostly_positive(sample, volume):
            volume = next((column for column in volumes if key(names[column]) in TICKS), volume)
    for column, name in fitting("amount"):
        if name.rank < _FIRST_DOUBTFUL or _could_be_amount(sample, volume, column, close):
            return volume, column, "vol" in key(names[column])
    return volume, next(iter(in_quote), None) if amount is None else amount, True


def _could_be_amount(sample: Sequence[Row], volume: int | None, amount: int, close: int) -> bool:
    """In any unit down to India's crore, which is ten million."""
    ratio = None if volume is None else price_ratio(sample, volume, amount, close)
    return ratio is not None and ratio > 5e-8
