"""What the first bars say about their columns."""

from collections.abc import Sequence
from itertools import islice
from math import isnan
from statistics import median

from stagetune.training.forecasting.bars.cells.numbers import approximate, is_blank
from stagetune.training.forecasting.bars.layout.table_layout import Row

_ENOUGH = 30


def cells(sample: Sequence[Row], column: int, limit: int | None = None) -> list[str]:
    """The column's cells that are not blank."""
    return list(islice((row[column] for row in sample if not is_blank(row[column])), limit))


def values(sample: Sequence[Row], *columns: int) -> list[list[float]]:
    """The first rows in which all these columns are above zero."""
    rows = ([approximate(row[column]) for column in columns] for row in sample)
    return list(islice((row for row in rows if all(value > 0 for value in row)), _ENOUGH))


def mostly_positive(sample: Sequence[Row], column: int) -> bool:
    return 2 * len(values(sample[:_ENOUGH], column)) > len(sample[:_ENOUGH])


def price_ratio(sample: Sequence[Row], volume: int, amount: int, close: int) -> float | None:
    """The amount over the volume's worth, if that is steady."""
    ratios = [worth / (count * price) for count, worth, price in values(sample, volume, amount, close)]
    if not ratios:
        return None
    usual = median(ratios)
    return usual if sum(0.8 < ratio / usual < 1.25 for ratio in ratios) >= 0.8 * len(ratios) else None


def is_worth(sample: Sequence[Row], volume: int, amount: int, close: int, lot: int = 1) -> bool:
    return 0.8 < (price_ratio(sample, volume, amount, close) or 0) / lot < 1.25


def share_of_bars(sample: Sequence[Row], prices: Sequence[int]) -> float:
    """How often these columns, as open, high, low and close, have the high on top and the low beneath."""
    rows = [[approximate(row[column]) for column in prices] for row in sample[:_ENOUGH]]
    rows = [row for row in rows if not any(map(isnan, row))]
    return sum(row[1] == max(row) and row[2] == min(row) for row in rows) / max(1, len(rows))


def are_bars(sample: Sequence[Row], prices: Sequence[int]) -> bool:
    return share_of_bars(sample, prices) >= 0.8
