"""What the first bars say about their columns."""

from collections.abc import Sequence
from itertools import islice, pairwise
from math import isnan, log
from statistics import median

from stagetune.training.forecasting.reading.cells.numbers import approximate, is_blank
from stagetune.training.forecasting.reading.layout.table_layout import Row

_ENOUGH = 30
_FEWEST = 5
_UNRELATED = log(1.25)
_RESTLESS = log(1.08)


def cells(sample: Sequence[Row], column: int, limit: int | None = None) -> list[str]:
    """The column's cells that are not blank."""
    return list(islice((row[column] for row in sample if not is_blank(row[column])), limit))


def values(sample: Sequence[Row], *columns: int) -> list[list[float]]:
    """The first rows in which all these columns are above zero."""
    rows = ([approximate(row[column]) for column in columns] for row in sample)
    return list(islice((row for row in rows if all(value > 0 for value in row)), _ENOUGH))


def mostly_positive(sample: Sequence[Row], column: int) -> bool:
    return 2 * len(values(sample[:_ENOUGH], column)) > len(sample[:_ENOUGH])


def behaves_like_volume(sample: Sequence[Row], column: int, close: int) -> bool:
    """Never below zero, beyond any percentage, and far from steady, even as a multiple of the price."""
    rows = values(sample, column, close)
    if len(rows) < max(_FEWEST, min(len(sample), _ENOUGH) / 5) or max(value for value, _ in rows) <= 100:
        return False
    if any(approximate(cell) < 0 for cell in cells(sample, column)):
        return False
    alone, by_price = [log(value) for value, _ in rows], [log(value / price) for value, price in rows]
    return all(median(abs(b - a) for a, b in pairwise(logs)) > _RESTLESS for logs in (alone, by_price))


def price_ratio(sample: Sequence[Row], volume: int, amount: int, close: int) -> float | None:
    """The amount over the volume's worth, if that is steady."""
    ratios = [worth / (count * price) for count, worth, price in values(sample, volume, amount, close)]
    if not ratios:
        return None
    usual = median(ratios)
    return usual if sum(0.8 < ratio / usual < 1.25 for ratio in ratios) >= 0.8 * len(ratios) else None


def is_worth(sample: Sequence[Row], volume: int, amount: int, close: int, lot: int = 1) -> bool:
    return 0.8 < (price_ratio(sample, volume, amount, close) or 0) / lot < 1.25


def follows_volume(sample: Sequence[Row], volume: int, amount: int, close: int) -> bool | None:
    """Whether the two rise and fall together, in any unit and with adjusted prices too. None if nothing shows it."""
    first = values(sample[:_FEWEST], volume, amount, close)
    if len(first) == _FEWEST and max(ratios := [a / (v * c) for v, a, c in first]) < 1.05 * min(ratios):
        return True
    rows, traded = values(sample[:_ENOUGH], volume, amount, close), values(sample[:_ENOUGH], volume, close)
    if not rows or len(traded) < _FEWEST:
        return None
    if 2 * len(rows) <= len(traded):
        return False
    with_price, without = [log(a / (v * c)) for v, a, c in rows], [log(a / v) for v, a, _ in rows]
    return any(median(abs(b - a) for a, b in pairwise(ratios)) < _UNRELATED for ratios in (with_price, without))


def is_priced_within_range(sample: Sequence[Row], volume: int, amount: int, low: int, high: int) -> bool:
    """Whether the amount over the volume is a price that each of the first bars reached."""
    rows = ([approximate(row[column]) for column in (volume, amount, low, high)] for row in sample[:_ENOUGH])
    return all(0 < 0.999 * count * bottom <= worth <= 1.001 * count * top for count, worth, bottom, top in rows)


def share_of_bars(sample: Sequence[Row], prices: Sequence[int]) -> float:
    """How often these columns, as open, high, low and close, have the high on top and the low beneath."""
    rows = [[approximate(row[column]) for column in prices] for row in sample[:_ENOUGH]]
    rows = [row for row in rows if not any(map(isnan, row))]
    return sum(row[1] == max(row) and row[2] == min(row) for row in rows) / max(1, len(rows))


def are_bars(sample: Sequence[Row], prices: Sequence[int]) -> bool:
    return share_of_bars(sample, prices) >= 0.8
