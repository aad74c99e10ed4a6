"""The `flags` column: reasons to trust one symbol's forecast less, each with a note that names the symbols."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

import numpy as np

from stagetune.training.forecasting.commands.predict.futures import Futures
from stagetune.training.forecasting.data.histories import History
from stagetune.training.forecasting.data.series import PRICES, Series
from stagetune.training.forecasting.data.times import stamp
from stagetune.training.forecasting.model.card import Card
from stagetune.training.forecasting.reading.rules.quality import is_spike

_FEWEST_BARS = 20  # for a model whose card has no lookback
_NAMED = 10
MEANINGS = {
    "seen": "ends before bars that the model has learnt from, so this is no test of it",
    "stale": "ends well before the newest bar",
    "short": "is shorter than the lookback",
    "split": "has an unexplained jump, and is forecast as if that were a split; see data.jumps",
    "spike": "has a spike or a stray price, which misleads the forecast",
}
"""Of one symbol's history."""

_NOTES = {
    "stale": "end well before the newest bar or the times asked for",
    "short": "have under the {lookback} bars of the lookback",
    "split": "have an unexplained jump, and are forecast as if it were a split, unless raw; see data.jumps",
    "spike": "have a spike or a stray price, which misleads the forecast",
}


def flags_of(card: Card, given: Sequence[Series], seen: Sequence[History], futures: Futures) -> dict[str, list[str]]:
    """By symbol. `seen` is the part of each series that the network sees."""
    used = card.lineage.seen_until
    flags = {}
    for series, history, coming in zip(given, seen, futures.earliest, strict=True):
        prices, first = history.values[:, PRICES], len(series) - len(history.times)
        found = {
            "seen": is_seen(series, coming, used),
            "stale": history.symbol in futures.stale,
            "short": len(history.times) < _lookback(card),
            "split": (series.breaks.jumps > first).any(),
            "spike": is_spike(prices.min(axis=1), prices.max(axis=1)).any()
            or (series.breaks.bad_prints >= first).any(),
        }
        flags[history.symbol] = [flag for flag, applies in found.items() if applies]
    return flags


def is_seen(series: Series, coming: np.datetime64, used: datetime | None) -> bool:
    """Markets close at different times and on different days, so it is the coming bar that must be new."""
    if used and used.tzinfo:
        return bool((series.clock.to_utc(np.array([coming]))[0] if series.clock else coming) <= stamp(used))
    if used is None or series.end >= used:
        return False
    # A whole bar must lie between, since a time may stamp either end of its bar.
    return series.bar_size is None or bool(coming - np.timedelta64(series.bar_size, "us") < stamp(used))


def flag_notes(card: Card, flags: Mapping[str, Sequence[str]]) -> Iterator[str]:
    for flag, note in _NOTES.items():
        if symbols := [symbol for symbol, own in flags.items() if flag in own]:
            names = ", ".join(symbols[:_NAMED]) + (", ..." if len(symbols) > _NAMED else "")
            reason = note.format(lookback=_lookback(card))
            yield f"{len(symbols)} of {len(flags)} histories {reason}. Flagged {flag}: {names}."


def _lookback(card: Card) -> int:
    return min(card.lookbacks, default=_FEWEST_BARS)
