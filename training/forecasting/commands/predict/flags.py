"""The `flags` column: reasons to trust one symbol's forecast less, each with a note that names the symbols."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from stagetune.training.forecasting.data.jumps import Breaks
from stagetune.training.forecasting.data.series import CLOSE
from stagetune.training.forecasting.model.card import Card
from stagetune.training.forecasting.model.network import History
from stagetune.training.forecasting.reading.rules.quality import is_spike

_FEWEST_BARS = 20  # for a model whose card has no lookback
_NAMED = 10
_NOTES = {
    "stale": "end well before the newest bar or the times asked for",
    "short": "have under the {lookback} bars of the lookback",
    "split": "have an unexplained jump, and are forecast as if it were a split, unless raw; see data.jumps",
    "spike": "have a spike or a stray price, which misleads the forecast",
}


def flags_of(
    card: Card, histories: Sequence[History], breaks: Mapping[str, Breaks], stale: Collection[str]
) -> dict[str, list[str]]:
    """By symbol. `histories` are as the network sees them, and the rows of `breaks` count back from their ends."""
    used = card.lineage.seen_until
    flags = {}
    for history in histories:
        prices, (jumps, strays) = history.values[:, : CLOSE + 1], breaks[history.symbol]
        found = {
            "seen": used is not None and history.times[-1].item() < used,
            "stale": history.symbol in stale,
            "short": len(history.times) < _lookback(card),
            "split": (jumps > -len(prices)).any(),
            "spike": is_spike(prices.min(axis=1), prices.max(axis=1)).any() or (strays >= -len(prices)).any(),
        }
        flags[history.symbol] = [flag for flag, applies in found.items() if applies]
    return flags


def flag_notes(card: Card, flags: Mapping[str, Sequence[str]]) -> Iterator[str]:
    for flag, note in _NOTES.items():
        if symbols := [symbol for symbol, own in flags.items() if flag in own]:
            names = ", ".join(symbols[:_NAMED]) + (", ..." if len(symbols) > _NAMED else "")
            reason = note.format(lookback=_lookback(card))
            yield f"{len(symbols)} of {len(flags)} histories {reason}. Flagged {flag}: {names}."


def _lookback(card: Card) -> int:
    return min(card.lookbacks, default=_FEWEST_BARS)
