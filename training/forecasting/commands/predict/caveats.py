"""What `predict` says of its model, and reasons to trust a forecast less than the model's report suggests."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from stagetune.training.forecasting.data.histories import History
from stagetune.training.forecasting.data.spacing import describe, measure
from stagetune.training.forecasting.data.times import format_time
from stagetune.training.forecasting.folder import load_card
from stagetune.training.forecasting.model.card import Card
from stagetune.training.forecasting.model.network import Sampling
from stagetune.training.pipeline.scores import Scores
from stagetune.training.pipeline.wording import in_words, phrase

UNPROVEN_SIGNAL = "The validation split gave no evidence that the signal ranks the symbols better than chance."


def introduction(model: Path, scores: Scores | None) -> str:
    card = load_card(model)
    said = []
    if card.lineage.trained_until:
        said.append(f"It learnt from bars up to {format_time(card.lineage.trained_until)}.")
    elif card.lineage.used_until:
        said.append(f"It was calibrated on bars up to {format_time(card.lineage.used_until)}.")
    if card.tested_on_seen_bars:
        said.append(f"Its test does not count: it was pretrained on bars up to {card.lineage.cutoff}.")
    elif scores and (versus := scores.versus_baseline):
        size = f": pinball loss {in_words(versus.change, versus.interval)}" if versus.change else ""
        bars = "test bars" if scores.split == "test" else "validation bars, which flatter it,"
        said.append(f"On {bars} it {phrase(versus)} a random walk{size}.")
    if scores and not card.tested_on_seen_bars and (ranking := scores.studies.get("ranking")):
        said += [verdict.headline or "" for verdict in ranking.verdicts]
    return " ".join(said)


def caveats(card: Card, histories: Sequence[History], sampling: Sampling) -> Iterator[str]:
    if card.calibration is None and card.serves_samples:
        yield "This model has no calibration: its bands are the network's own, and are usually too narrow."
    else:
        yield from _unlike_calibration(card, histories, sampling)
    if (until := card.lineage.pretrained_until) and any(history.times[-1].item() < until for history in histories):
        yield f"Origins up to {card.lineage.cutoff} are flagged seen: the pretrained weights may know what followed."


def _unlike_calibration(card: Card, histories: Sequence[History], sampling: Sampling) -> Iterator[str]:
    if (steps := len(histories[0].future)) > card.horizon:
        yield f"The model was trained and calibrated for {card.horizon} bars ahead, not {steps}."
    if sampling != Sampling() and not card.serves_samples:
        yield "This forecast samples nothing from the backbone, so those options do not matter; --raw does."
    elif sampling != Sampling():
        yield "The bands were calibrated with the default sampling, and may not hold with this one."
    sizes = {history.symbol: measure(history.times.view(np.int64)).size for history in histories}
    odd = [(symbol, size) for symbol, size in sizes.items() if size and size not in card.bar_sizes]
    if odd and card.bar_sizes:
        trained = " and ".join(map(describe, card.bar_sizes))
        yield f"The model was calibrated on bars of {trained}, and {odd[0][0]} has bars of {describe(odd[0][1])}."
