"""A model's folder, and the forecasters that it holds."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.families import FAMILIES, family_of
from stagetune.training.forecasting.model.blend import Blend, Blended
from stagetune.training.forecasting.model.card import Card
from stagetune.training.forecasting.model.family import part_folder
from stagetune.training.forecasting.model.forecast import Forecaster
from stagetune.training.forecasting.model.network import CalibratedNetwork, Network, RawNetwork
from stagetune.training.pipeline.card import CARD_FILE, read_card

if TYPE_CHECKING:
    import torch


def load_card(folder: Path) -> Card:
    """Published weights have none, and the cards of earlier releases lack the family and the cutoff."""
    try:
        card = Card.model_validate({"family": family_of(folder).name} | (read_card(folder) or {"adjust": "auto"}))
    except ValidationError as error:
        cause = f"the card's {error.errors()[0]['loc'][0]} is damaged"
        raise InputError(cause, place=str(folder / CARD_FILE), fix="export the model again") from None
    if card.family not in FAMILIES:
        cause = f"this version has no family of networks called {card.family}"
        raise InputError(cause, place=str(folder / CARD_FILE), fix="upgrade Stagetune")
    if card.lineage.pretrained and not card.lineage.cutoff:
        card.lineage.cutoff = FAMILIES[card.family].cutoff(folder)
        if card.lineage.used_until and card.lineage.used_until.date() <= card.lineage.cutoff:
            card.blend, card.tested_on_seen_bars = card.blend and Blend(), True  # a weight earned on seen bars is void
    return card


def load_network(folder: Path, device: torch.device) -> Network:
    card = load_card(folder)
    family = FAMILIES[card.family]
    if len(family.parts) > 1 and (missing := [part for part in family.parts if not (folder / part).is_dir()]):
        fix = f"name a model folder, which holds {' and '.join(f'{part}/' for part in family.parts)}"
        raise InputError(f"there is no {missing[0]} folder in it", place=str(folder), fix=fix)
    return family.load({part: part_folder(folder, part) for part in family.parts}, card, device)


def save_network(network: Network, folder: Path) -> None:
    """Each part gets the lineage too, since it may be delivered or fine-tuned by itself."""
    network.card.write(folder)
    network.save(folder)
    for part in FAMILIES[network.card.family].parts:
        network.card.lineage.write(folder / part)


def forecasters_of(raw: RawNetwork) -> dict[str, Forecaster]:
    """`model` is what is served: `validate` scores it, and `predict`, the schedule and a replay call it."""
    card = raw.network.card
    alone = CalibratedNetwork(raw, card.calibration)
    if card.volatility is None:
        return {"model": alone, "network": alone, "raw": raw}
    served = Blended(card.volatility, alone, card.blend, max(card.lookbacks)) if card.blend else alone
    return {"model": served, "volatility": card.volatility, "network": alone, "raw": raw}
