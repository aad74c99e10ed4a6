"""Chooses among named columns. Where names leave a choice, the first bars decide."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.reading.cells.dates import looks_like_time
from stagetune.training.forecasting.reading.cells.numbers import is_number
from stagetune.training.forecasting.reading.layout.evidence import cells
from stagetune.training.forecasting.reading.layout.names import (
    CURRENCIES,
    IDENTITY,
    Candidates,
    Meaning,
    key,
    variant_kind,
)
from stagetune.training.forecasting.reading.layout.other_tables import not_bars
from stagetune.training.forecasting.reading.layout.table_layout import (
    ColumnRoles,
    PriceColumns,
    Row,
    missing,
)
from stagetune.training.forecasting.reading.layout.time_columns import find_time_columns
from stagetune.training.forecasting.reading.layout.volumes import volume_and_amount, with_unnamed_volume
from stagetune.training.forecasting.reading.settings import FIELDS, PRICES, Role

CHOSEN = -1
"""The rank of a column that `data.columns` names."""

_VERSIONS = ("mid", "bid", "b", "ask", "a", "usd", "adj", "adjusted", "qfq", "hfq", "前复权", "后复权")
"""Where several sets of prices are of one symbol, the first of these is read."""


def columns_by_name(
    names: Row, meanings: Sequence[Meaning | None], sample: Sequence[Row], chosen: Mapping[Role, int]
) -> ColumnRoles:
    found: dict[str, list[tuple[int, Meaning]]] = defaultdict(list)
    for column, meaning in sorted(((c, m) for c, m in enumerate(meanings) if m), key=lambda pair: pair[1].rank):
        found[meaning.role].append((column, meaning))
    series = _wide_series(found) or [_single_series(names, found, sample, chosen)]
    taken = {column for one in series for column in one.columns.values()}
    symbols = [column for column, _ in found["symbol"] if cells(sample, column, 1)] or _initialled(names, sample)
    identifiers = _identifiers(names, sample, symbols)
    symbols += identifiers
    when = find_time_columns(names, found, sample, chosen, taken, chosen.get("symbol", next(iter(symbols), None)))
    if len(series) > 1:
        return ColumnRoles(when, series)
    symbol = chosen.get("symbol", next((column for column in symbols if column not in when.columns), None))
    spare = [column for column in range(len(names)) if column not in (*taken, *when.columns, symbol)]
    variants = {kind: column for column in reversed(spare) if (kind := variant_kind(names[column])) is not None}
    if variants.get(IDENTITY) not in identifiers:
        variants.pop(IDENTITY, None)
    unknown = [column for column in spare if not meanings[column] or column in dict(found["amount"])]
    one = with_unnamed_volume(series[0], names, unknown, sample, symbol)
    return ColumnRoles(when, [one], symbol, variants)


def _identifiers(names: Row, sample: Sequence[Row], symbols: Sequence[int]) -> list[int]:
    """Of securities. A column with such a name may also number the rows, and then nothing else repeats its values."""
    found = []
    for column, name in enumerate(names):
        is_named = variant_kind(name) == IDENTITY
        if (is_named or key(name) == "id") and (own := cells(sample, column)):
            if len(set(own)) < len(own) or len(sample) == 1:
                is_identifier = is_named or not is_number(own[0])
            elif symbols:
                is_identifier = is_named and 2 * len(set(cells(sample, symbols[0]))) > len(own)
            else:  # a file for each day
                is_identifier = any(
                    len(set(days)) == 1 and looks_like_time(days[0]) for days in zip(*sample, strict=True)
                )
            found += [column] * is_identifier
    return found


def _initialled(names: Row, sample: Sequence[Row]) -> list[int]:
    """Where names are single letters, an S or a T over text is the symbol or the ticker."""
    lettered = [column for letter in "STt" for column, name in enumerate(names) if name.strip() == letter]
    texts = {column: cells(sample, column, 3) for column in lettered}
    return [c for c, own in texts.items() if own and not any(is_number(cell) or looks_like_time(cell) for cell in own)]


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
        raise not_bars(names, sample, absent) or missing(absent, names)
    _refuse_rivals(names, columns, sample, chosen)
    volume, amount, in_quote = volume_and_amount(names, found, sample, version or "", columns)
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
