"""Market data that is not bars, so that it is refused for what it is."""

import re
from collections.abc import Collection, Sequence
from itertools import combinations

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.reading.cells.dates import looks_like_time
from stagetune.training.forecasting.reading.layout.evidence import share_of_bars, values
from stagetune.training.forecasting.reading.layout.names import key
from stagetune.training.forecasting.reading.layout.table_layout import Row

_OF_A_TRADE = re.compile(r"side|(last|trade)?(size|qty|quantity)|(agg)?trade?id|.*buyermaker|tickdirection|买卖.*")
_MOST_TRIED = 12


def not_bars(names: Row, sample: Sequence[Row], absent: Collection[str]) -> InputError | None:
    """`absent` are the prices that no name stands for."""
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
