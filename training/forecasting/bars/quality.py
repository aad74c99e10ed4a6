"""The rules for flawed bars. Each is counted, and none invents a price or looks at a later bar."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stagetune.training.forecasting.bars.settings import PRICES

SPLIT_JUMP = 1.4  # a little under the smallest usual split, three for two


@dataclass(frozen=True)
class Rule:
    found: str
    done: str


RULES = {
    "duplicate_timestamps": Rule("Bars with the time of another", "the one read last is kept"),
    "blank_cells": Rule("Bars with a blank price, time or symbol", "dropped"),
    "blank_volumes": Rule("Bars with a blank or negative volume", "the volume is 0"),
    "high_below_low": Rule("Bars with the high below the low", "the two are swapped"),
    "outside_high_low": Rule("Bars that open or close outside their range", "kept as they are"),
    "non_positive_prices": Rule("Bars with a price at or below zero", "kept; no return is scored there"),
    "gaps": Rule("Gaps, other than nights and weekends", "left unfilled"),
    "likely_splits": Rule(
        "Jumps between bars like an unadjusted split", "kept; use adjusted prices if they are splits"
    ),
    "mixed_bar_sizes": Rule("Bars of another size than most", "kept, unless they overlap the same symbol's other bars"),
}

Values = NDArray[np.float64]


def repaired(
    columns: Mapping[str, Values], volume_in_quote: bool, counts: Counter[str]
) -> tuple[NDArray[np.bool_] | None, Values]:
    """Which bars are kept (None for all), and their six values."""
    opens, highs, lows, closes = (columns[role] for role in PRICES)
    with np.errstate(all="ignore"):
        mean = (opens + highs + lows + closes) / 4
        if not (whole := np.isfinite(mean)).all():
            kept = {role: values[whole] for role, values in columns.items()}
            return whole, repaired(kept, volume_in_quote, counts)[1]
        if swapped := np.count_nonzero(highs < lows):
            counts["high_below_low"] += int(swapped)
            highs, lows = np.maximum(highs, lows), np.minimum(highs, lows)
        bottom, top = np.minimum(opens, closes), np.maximum(opens, closes)
        counts["outside_high_low"] += int(np.count_nonzero((bottom < lows) | (top > highs)))
        counts["non_positive_prices"] += int(np.count_nonzero((bottom <= 0) | (lows <= 0)))
        volumes, amounts = columns.get("volume"), columns.get("amount")
        if volumes is None and amounts is not None and volume_in_quote:
            volumes = np.where(mean > 0, amounts / mean, 0)
        elif volumes is None:
            volumes = amounts = np.zeros(len(mean))
        if not (known := np.isfinite(volumes) & (volumes >= 0)).all():
            counts["blank_volumes"] += len(known) - int(np.count_nonzero(known))
            volumes = np.where(known, volumes, 0)
        if amounts is None:
            amounts = volumes * mean
        if not (known := np.isfinite(amounts)).all():
            amounts = np.where(known, amounts, np.nan_to_num(volumes * mean))
    return None, np.stack([opens, highs, lows, closes, volumes, amounts], axis=1)


def likely_splits(opens: Values, previous_closes: Values) -> NDArray[np.intp]:
    smaller, larger = np.minimum(opens, previous_closes), np.maximum(opens, previous_closes)
    return np.flatnonzero((larger > SPLIT_JUMP * smaller) & (smaller > 0))
