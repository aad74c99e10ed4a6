"""A file without a final line end may have been cut inside its last cell, which still reads as a smaller number."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagetune.training.forecasting.reading.layout.table_layout import PriceColumns, TableLayout
from stagetune.training.forecasting.reading.settings import PRICES

_RECENT = 200
_FEWEST = 5


def is_cut(
    layout: TableLayout,
    series: PriceColumns,
    columns: Mapping[int, Any],
    times: NDArray[np.int64],
    values: Mapping[str, NDArray[np.float64]],
) -> bool:
    last = layout.width - 1
    if last in layout.columns.when.columns:
        return _is_time_cut(times)
    if last == layout.columns.symbol:
        return _is_symbol_cut(columns[last])
    return any(_is_number_cut(role, values) for role, column in series.columns.items() if column == last)


def _is_number_cut(role: str, columns: Mapping[str, NDArray[np.float64]]) -> bool:
    """Whether the last value of this role has lost digits, going by its own bar or by the bars before it."""
    last, before = columns[role][-1], columns[role][-_RECENT:-1]
    if np.isnan(last):
        return len(before) >= _FEWEST and not np.isnan(before).any()
    if role in PRICES:
        opens, highs, lows, closes = (columns[price][-1] for price in PRICES)
        if role == "low":
            return bool(0 < 2 * lows < min(opens, closes))
        return bool(last < max(opens, closes) if role == "high" else not lows <= last <= highs)
    before = before[before > 0]
    return len(before) >= _FEWEST and bool(0 < 2 * last < before.min())


def _is_time_cut(times: NDArray[np.int64]) -> bool:
    """2024-03-2 comes before the 27th."""
    steps = np.diff(times[-_RECENT:])
    return len(steps) >= _FEWEST and bool((steps[:-1] >= 0).all() and steps[-1] < 0)


def _is_symbol_cut(column: Any) -> bool:
    *before, last = (str(symbol or "") for symbol in column[-_RECENT:].to_pylist())
    return last not in before and any(name.startswith(last) and before.count(name) > 1 for name in set(before))
