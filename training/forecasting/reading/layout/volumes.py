"""Chooses the volume and the amount. A name is only a guess: an amount is about the volume times the price."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import permutations
from math import log10

from stagetune.training.forecasting.reading.layout import evidence
from stagetune.training.forecasting.reading.layout.names import CURRENCIES, Candidates, Meaning, key, recognise
from stagetune.training.forecasting.reading.layout.table_layout import PriceColumns, Row

_TICKS = ("tickvolume", "tickvol", "tickqty")
_PERHAPS_AMOUNTS = ("turnover", "value", "umsatz")  # "turnover" is as often a share of the float
_FIRST_DOUBTFUL = min(name.rank for word in _PERHAPS_AMOUNTS if (name := recognise(word)))
_ENOUGH_TO_OVERRULE = 10
_MOST_TRIED = 50
_NO_VOLUME = re.compile(r"spread|interest|^oi$|count$|^(num|n|noof|numberof)?(trades|transactions)$|range|pips|id$")


def volume_and_amount(
    names: Row, found: Candidates, sample: Sequence[Row], version: str, prices: Mapping[str, int]
) -> tuple[int | None, int | None, bool]:
    """Their columns, and whether the amount is a volume in the quote currency."""

    def fitting(role: str) -> list[tuple[int, Meaning]]:
        fits = [pair for pair in found[role] if pair[1].qualifier == version or not pair[1].is_another_thing]
        return sorted(fits, key=lambda pair: pair[1].qualifier != version)

    close, meanings, amounts = prices["close"], dict(fitting("volume")), fitting("amount")
    volumes = list(meanings)
    in_quote = [c for c, name in meanings.items() if key(name.qualifier) in CURRENCIES and name.qualifier != version]
    volume = next((column for column in volumes if column not in in_quote), None)
    amount = None
    if len(volumes) > 1:
        # "Volume BTC" beside "Volume": the one that is worth the other at the bar's price is the amount.
        pairs = [(a, b) for a, b in permutations(volumes[:4], 2) if evidence.is_worth(sample, a, b, close)]
        if len(pairs) == 1:
            volume, amount = pairs[0]
        elif volume is not None and not evidence.mostly_positive(sample, volume):
            volume = next((column for column in volumes if key(names[column]) in _TICKS), volume)
    if amount is None and amounts and (volume is None or meanings[volume].qualifier not in ("", version)):
        unknown = [column for column, name in enumerate(names) if not recognise(name) and column not in prices.values()]
        others = [column for column in (*volumes, *unknown) if column not in in_quote]
        volume = next((column for column in others if _is_paid_for(sample, column, amounts[0][0], close)), volume)
    for column, name in amounts:
        if volume is not None and _are_reversed(sample, volume, column, prices):
            return column, volume, False
        if _could_be_amount(sample, volume, column, close, name):
            return volume, column, "vol" in key(names[column])
    return volume, next(iter(in_quote), None) if amount is None else amount, True


def with_unnamed_volume(
    series: PriceColumns, names: Row, unknown: Sequence[int], sample: Sequence[Row], symbol: int | None
) -> PriceColumns:
    """Where no name is known as a volume's: the column that another pays for, or else those to ask about."""
    if "volume" in series.columns or ("amount" in series.columns and series.volume_in_quote):
        return series
    close = series.columns["close"]
    own = sample if symbol is None else [row for row in sample if row[symbol] == sample[0][symbol]]
    bars = own if len(own) >= 5 else sample
    unknown = [column for column in unknown[:_MOST_TRIED] if not _NO_VOLUME.search(key(names[column]))]
    like = [column for column in unknown if evidence.behaves_like_volume(bars, column, close)]
    for volume, amount in permutations(like, 2):
        if len(sample) >= _ENOUGH_TO_OVERRULE and evidence.is_worth(sample, volume, amount, close):
            return replace(series, columns=series.columns | {"volume": volume, "amount": amount})
    return replace(series, like_volumes=like)


def _is_paid_for(sample: Sequence[Row], volume: int, amount: int, close: int) -> bool:
    """Whether the amount is this column's worth, in some round unit."""
    ratio = evidence.price_ratio(sample, volume, amount, close) if len(sample) >= _ENOUGH_TO_OVERRULE else None
    return ratio is not None and abs(log10(ratio) - round(log10(ratio))) < 0.01


def _are_reversed(sample: Sequence[Row], volume: int, amount: int, prices: Mapping[str, int]) -> bool:
    """Some exchanges call the number of coins the amount, and their worth the volume."""
    bounds = prices["low"], prices["high"]
    return (
        len(sample) >= _ENOUGH_TO_OVERRULE
        and evidence.is_priced_within_range(sample, amount, volume, *bounds)
        and not _is_paid_for(sample, volume, amount, prices["close"])
    )


def _could_be_amount(sample: Sequence[Row], volume: int | None, amount: int, close: int, name: Meaning) -> bool:
    if name.rank >= _FIRST_DOUBTFUL:  # in any unit down to India's crore, which is ten million
        return volume is not None and (evidence.price_ratio(sample, volume, amount, close) or 0) > 5e-8
    follows = None if volume is None else evidence.follows_volume(sample, volume, amount, close)
    if follows is None and volume is not None and name.qualifier and key(name.qualifier) not in CURRENCIES:
        return evidence.mostly_positive(sample, amount) or not evidence.mostly_positive(sample, volume)
    # Some exports fill the amount with one number, for want of the real one.
    return follows is not False or (not name.qualifier and len(set(evidence.cells(sample, amount))) == 1)
