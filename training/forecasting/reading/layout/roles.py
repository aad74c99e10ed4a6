"""Chooses among named columns. Where names leave a choice, the first bars decide."""

import re
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from itertools import combinations

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.reading.cells.dates import looks_like_time
from stagetune.training.forecasting.reading.cells.numbers import is_number
from stagetune.training.forecasting.reading.layout.evidence import cells, share_of_bars, values
from stagetune.training.forecasting.reading.layout.names import (
    CURRENCIES,
    IDENTITY,
    Candidates,
    Meaning,
    key,
    variant_kind,
)
from stagetune.training.forecasting.reading.layout.table_layout import ColumnRoles, PriceColumns, Row, missing
from stagetune.training.forecasting.reading.layout.time_columns import find_time_columns
from stagetune.training.forecasting.reading.layout.volumes import volume_and_amount, with_unnamed_volume
from stagetune.training.forecasting.reading.settings import FIELDS, PRICES, Role

CHOSEN = -1
"""The rank of a column that `data.columns` names."""

_VERSIONS = ("mid", "bid", "b", "ask", "a", "usd", "adj", "adjusted", "qfq", "hfq", "前复权", "后复权")
"""Where several sets of prices are of one symbol, the first of these is read."""
_OF_A_TRADE = re.compile(r"side|(last|trade)?(size|qty|quantity)|(agg)?trade?id|.*buyermaker|tickdirection|买卖.*")
_MOST_TRIED = 12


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
        if not sample and not any(found.values()):  # neither rows of numbers nor a known name
            raise missing(absent, names)
        raise _other_market_data(names, sample, absent) or missing(absent, names)
    _refuse_second_set(names, columns, sample, chosen)
    volume, amount, in_quote = volume_and_amount(names, found, sample, version or "", columns)
    for role, column in (("volume", chosen.get("volume", volume)), ("amount", chosen.get("amount", amount))):
        if column is not None:
            columns[role] = column
    return PriceColumns(columns, volume_in_quote=in_quote or "amount" in chosen)


def _refuse_second_set(
    names: Row, prices: Mapping[str, int], sample: Sequence[Row], chosen: Mapping[Role, int]
) -> None:
    """A repeated column is harmless. A second set of other prices under the same names is not."""
    if all(role in chosen for role in PRICES):
        return
    for column in prices.values():
        copies = [other for other, name in enumerate(names) if other != column and key(name) == key(names[column])]
        if all(cells(sample, copy) in ([], cells(sample, column)) for copy in copies):
            return
    raise InputError(
        "the prices appear several times with different values, and nothing says whose they are",
        fix="put a row of symbols above the names, or pick one set by number: data.columns: {open: 2, high: 3, ...}",
    )


def _other_market_data(names: Row, sample: Sequence[Row], absent: Collection[str]) -> InputError | None:
    """Refuses trades, quotes and closes alone for what they are. `absent` are the prices that no name stands for."""
    if not {"open", "high", "low"} <= set(absent) or (_holds_bars(sample) if sample else len(names) > 4):
        return None
    keys = list(map(key, names))
    resample = "make bars of them first, as pandas does with resample(...).ohlc()"
    if any(map(_OF_A_TRADE.fullmatch, keys)) and "close" not in absent:
        return InputError("these are single trades, not bars", fix=resample)
    if "price" in keys and not {"amount", "volume"}.isdisjoint(keys):
        return InputError(
            "these are single trades or closes alone, not bars", fix=f"export all four prices, or {resample}"
        )
    if all(any(side in name for name in keys) for side in ("bid", "ask")):
        return InputError("these are quotes, not bars", fix=resample)
    return InputError(
        "this is a table of closes alone, which is not read: a bar also has an open, a high and a low",
        fix="export all four prices; if they are here, name them with data.columns: {open: NAME, high: NAME, ...}",
    )


def _holds_bars(sample: Sequence[Row]) -> bool:
    """Whether, under other names, two columns stay close around two more."""
    numbers = {c: own[0][0] for c, cell in enumerate(sample[0]) if (own := values(sample[:1], c))}
    order = sorted((c for c in numbers if not looks_like_time(sample[0][c])), key=numbers.__getitem__)[:_MOST_TRIED]
    return any(
        numbers[high] < 1.3 * numbers[low] and share_of_bars(sample, (first, high, low, second)) > 0.9
        for low, first, second, high in combinations(order, 4)
    )
