"""The rules for flawed bars. Each is counted, and none invents a price or looks at a later bar."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stagetune.training.forecasting.data.jumps import SPIKE
from stagetune.training.forecasting.reading.settings import PRICES

NEEDS_A_LOOK = "needs_a_look"
"""Counted beside the rules: bars that only their neighbours can judge."""


class Rule(NamedTuple):
    found: str
    done: str

    def warning(self, count: int, example: str) -> str:
        return f"{self.found}: {count:,} (such as {example}); {self.done}"


RULES = {
    "duplicate_timestamps": Rule("Bars with the time of another", "the one read last is kept"),
    "blank_cells": Rule("Bars with a blank price, time or symbol", "dropped"),
    "blank_volumes": Rule("Bars with a blank or negative volume", "the volume is 0"),
    "high_below_low": Rule("Bars with the high below the low", "the two are swapped"),
    "outside_high_low": Rule("Bars that open or close outside their range", "kept as they are"),
    "non_positive_prices": Rule("Bars with a price at or below zero", "kept; no return is scored there"),
    "gaps": Rule("Gaps, other than nights and weekends", "left unfilled"),
    "likely_splits": Rule(
        "Jumps between bars like an unadjusted split",
        "nothing is learnt or scored across them; say what they are with data.jumps: splits or real",
    ),
    "odd_factors": Rule("Bars whose adjusted close does not follow their close", "read as they traded"),
    "splits": Rule("Jumps taken for splits", "the bars before them are adjusted"),
    "bad_prints": Rule("Bars with a stray open or close", "kept, but never traded or scored; correct them"),
    "mixed_bar_sizes": Rule("Bars of another size than most", "kept, unless they overlap the same symbol's other bars"),
    "zero_bars": Rule("Bars with zeros in place of prices, as on a suspended day", "dropped"),
    "signed_prices": Rule("Bars with a minus that marks a quote", "the minus is left off"),
    "utc_dates": Rule("Daily bars stamped in UTC on the evening before", "moved to their trading date"),
    "filler_bars": Rule("Flat bars without volume while the market was closed", "dropped"),
    "idle_bars": Rule("Flat bars without volume, three or more in a row", "kept, as a time without trades"),
    "live_rows": Rule("Last rows off the grid of their bars, like a live quote", "dropped"),
    "cut_lines": Rule("Last lines that look cut short", "dropped; if the line is whole, put a line end after it"),
    "spikes": Rule(f"Bars with a spike, one price over {SPIKE} times another", "kept; correct them if they are slips"),
    "swapped_volumes": Rule("Bars whose volume and amount have changed places", "changed back"),
    "night_bars": Rule("Night bars dated by their trading day", "moved to the evening before it"),
}

# Neither asks anything of the user. A vendor's habit grows with each bar; one more of the events is news.
_HABITS = {"utc_dates", "night_bars", "filler_bars", "signed_prices", "swapped_volumes", "live_rows", "idle_bars"}
_EVENTS = {
    "gaps",
    "splits",
    "zero_bars",
    "duplicate_timestamps",
    "blank_cells",
    "blank_volumes",
    "high_below_low",
    "outside_high_low",
}


def harmless_findings(notes: Mapping[str, Any]) -> dict[str, str]:
    """From the notes of cache-data: each one's warning, and what makes it the same finding as an earlier run's."""
    return {
        RULES[rule].warning(count, notes["repair_examples"][rule]): rule if rule in _HABITS else f"{rule} {count}"
        for rule, count in notes["repairs"].items()
        if count and rule in _HABITS | _EVENTS
    }


Values = NDArray[np.float64]

FACTOR, OFFSET = 6, 7
"""Columns after a bar's six values: what adjusts its prices, and its offset from UTC where a table has several."""


def repaired(
    columns: Mapping[str, Values], volume_in_quote: bool, counts: Counter[str]
) -> tuple[NDArray[np.bool_] | None, Values]:
    """Which bars are kept (None for all), and their six values, then any factor and offset."""
    opens, highs, lows, closes = (columns[role] for role in PRICES)
    with np.errstate(all="ignore"):
        mean = (opens + highs + lows + closes) / 4
        whole = np.isfinite(mean)
        bottom, top = np.minimum(opens, closes), np.maximum(opens, closes)
        if not (bottom.min(initial=1) > 0 and lows.min(initial=1) > 0 and highs.all()):
            zeros = _have_placeholders(columns)
            counts["zero_bars"] += int(np.count_nonzero(zeros))
            whole &= ~zeros
        if not whole.all():
            kept = {role: values[whole] for role, values in columns.items()}
            return whole, repaired(kept, volume_in_quote, counts)[1]
        if swapped := np.count_nonzero(highs < lows):
            counts["high_below_low"] += int(swapped)
            highs, lows = np.maximum(highs, lows), np.minimum(highs, lows)
        counts["outside_high_low"] += int(np.count_nonzero((bottom < lows) | (top > highs)))
        bottom, top = np.minimum(bottom, lows, out=bottom), np.maximum(top, highs, out=top)
        if not 0 < top.max(initial=0) <= SPIKE * bottom.min(initial=np.inf):
            counts.update(dict.fromkeys(("non_positive_prices", NEEDS_A_LOOK), int(np.count_nonzero(bottom <= 0))))
            counts["spikes"] += int(np.count_nonzero(is_spike(bottom, top)))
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
        if not volumes.all():
            counts[NEEDS_A_LOOK] += int(np.count_nonzero((highs == lows) & (volumes == 0)))
        if "amount" in columns and ((amounts < volumes) == (mean > 1)).any():
            counts[NEEDS_A_LOOK] += int(np.count_nonzero(is_about(volumes, amounts * mean)))
    carried = [columns[name] for name in ("factor", "offset") if name in columns]
    return None, np.stack([opens, highs, lows, closes, volumes, amounts, *carried], axis=1)


def _have_placeholders(columns: Mapping[str, Values]) -> NDArray[np.bool_]:
    """A spread or a price of power does pass through zero, but a zero cannot stand among prices far from it."""
    opens, highs, lows, closes = prices = np.stack([columns[role] for role in PRICES])
    is_idle = ~(np.asarray(columns.get("volume", columns.get("amount", 0))) > 0)
    is_empty = (highs == 0) & (lows == 0) & ((opens == 0) | (closes == 0)) & is_idle
    lowest, top, bottom = prices.min(axis=0), prices.max(axis=0), np.where(prices > 0, prices, np.inf).min(axis=0)
    is_impossible = (lowest <= 0) & ((lows > 0) | (highs <= 0))
    found: NDArray[np.bool_] = is_empty | ((top > 0) & (is_impossible | ((lowest == 0) & (top < 1.25 * bottom))))
    return found


def with_signs_undone(columns: Mapping[str, Values], counts: Counter[str]) -> dict[str, Values]:
    """Some vendors mark a quote that stands in for a trade with a minus. The bar is then whole only without it."""
    if not (columns["close"] < 0).any():
        return {}
    signed = np.stack([columns[role] for role in PRICES])
    marked = (signed[-1] < 0) & _is_whole(np.abs(signed)) & ~_is_whole(signed)
    counts["signed_prices"] += int(np.count_nonzero(marked))
    return dict(zip(PRICES, np.where(marked, np.abs(signed), signed), strict=True))


def _is_whole(prices: Values) -> NDArray[np.bool_]:
    whole: NDArray[np.bool_] = (prices[1] >= prices.max(axis=0)) & (prices[2] <= prices.min(axis=0))
    return whole


def is_spike(lowest: Values, highest: Values) -> NDArray[np.bool_]:
    return (highest > SPIKE * lowest) & (lowest > 0)


def is_about(values: Values, others: Values) -> NDArray[np.bool_]:
    return (values > 0.8 * others) & (values < 1.25 * others)
