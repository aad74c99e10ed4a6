"""The `flags` column: reasons to trust one symbol's forecast less, each with a note that names the symbols."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from stagetune.training.forecasting.bars.quality import is_spike, likely_splits
from stagetune.training.forecasting.card import Card
from stagetune.training.forecasting.network import History
from stagetune.training.forecasting.windows.origins import CLOSE

_FEWEST_BARS = 20  # for a model whose card has no lookback
_NAMED = 10
_NOTES = {
    "stale": "end well before the newest bar or the times asked for",
    "short": "have under the {lookback} bars of the lookback",
    "split": "jump like an unadjusted split, which misleads the forecast; data.adjust may help",
    "spike": "have a spike inside a bar, which misleads the forecast",
}


def flags_of(card: Card, histories: Sequence[History], stale: Collection[str]) -> dict[str, list[str]]:
    """By symbol. `histories` are as the network sees them."""
    used = card.lineage.used_until
    flags = {}
    for history in histories:
        prices = history.values[:, : CLOSE + 1]
        found = {
            "seen": used is not None and history.times[-1].item() < used,
            "stale": history.symbol in stale,
            "short": len(history.times) < _lookback(card),
            "split": len(likely_splits(prices[1:, 0], prices[:-1, CLOSE])) > 0,
            "spike": is_spike(prices.min(axis=1), prices.max(axis=1)).any(),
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
