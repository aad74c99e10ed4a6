"""A model's folder, and the ladder of forecasters that it holds."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from pydantic import ValidationError

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.data.histories import Histories
from stagetune.training.forecasting.families import FAMILIES, family_of
from stagetune.training.forecasting.head.inputs import Reader
from stagetune.training.forecasting.model.blend import Blended, Completed
from stagetune.training.forecasting.model.card import Card, Weights
from stagetune.training.forecasting.model.family import part_folder
from stagetune.training.forecasting.model.forecast import Forecaster
from stagetune.training.forecasting.model.network import CalibratedNetwork, Network, RawNetwork, Sampling
from stagetune.training.forecasting.model.statistical import Statistical
from stagetune.training.pipeline.card import CARD_FILE, read_card

if TYPE_CHECKING:
    from collections.abc import Mapping

    import torch

    from stagetune.training.forecasting.head.network import Head
    from stagetune.training.forecasting.ranking.network import Ranker

HEAD, RANKER = "head", "ranker"
_CELLS_AT_ONCE = 40_000  # origins times steps


@dataclass(frozen=True)
class Model:
    card: Card
    backbone: Network | None
    head: Head | None
    ranker: Ranker | None = None

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> Model:
        card = load_card(folder)
        parts = FAMILIES[card.family].parts
        if len(parts) > 1 and (missing := [part for part in parts if not (folder / part).is_dir()]):
            fix = f"name a model folder, which holds {' and '.join(f'{part}/' for part in parts)}"
            raise InputError(f"there is no {missing[0]} folder in it", place=str(folder), fix=fix)
        folders = {part: part_folder(folder, part) for part in parts}
        return cls.of(card, folders | own_parts(card, folder), device)

    @classmethod
    def of(cls, card: Card, parts: Mapping[str, Path], device: torch.device) -> Model:
        """From each part's own folder."""
        from stagetune.training.forecasting.head.network import Head  # brings torch
        from stagetune.training.forecasting.ranking.network import Ranker

        family = FAMILIES[card.family]
        backbone = family.load(parts, card, device) if family.parts else None
        head = Head.load(parts[HEAD]).to(device) if HEAD in parts else None
        return cls(card, backbone, head, Ranker.load(parts[RANKER]).to(device) if RANKER in parts else None)

    def save(self, folder: Path) -> None:
        """Each part of the backbone gets the lineage too, since it may be delivered or fine-tuned by itself."""
        self.card.write(folder)
        if self.head:
            self.head.save(folder / HEAD)
        if self.ranker:
            self.ranker.save(folder / RANKER)
        if self.backbone:
            self.backbone.save(folder)
        for part in FAMILIES[self.card.family].parts:
            self.card.lineage.write(folder / part)


@dataclass(frozen=True)
class Ladder:
    """A model's forecasters, each a step above the last. None where the model has no such step."""

    model: Model
    paths: int = 20
    seed: int = 0
    sampling: Sampling = field(default_factory=Sampling)

    @cached_property
    def served(self) -> Forecaster:
        """`validate` scores this, and `predict`, the schedule and a replay call it."""
        from stagetune.training.forecasting.ranking.network import Ranked

        return Ranked(self._quantiles, self.model.ranker) if self.model.ranker else self._quantiles

    @cached_property
    def _quantiles(self) -> Forecaster:
        card = self.model.card
        if card.weights and self.with_head:
            blends = {target: weights.backbone for target, weights in card.weights.items()}
            return Blended(self.with_head, self.backbone, blends, card.lookback)
        alone = self.own or self.head or self.statistical
        assert alone is not None
        return Completed(alone, self.statistical) if self.statistical else alone

    @cached_property
    def statistical(self) -> Statistical | None:
        card = self.model.card
        return Statistical(card.volatility, card.sizes, card.covariates) if card.volatility else None

    @cached_property
    def head(self) -> Forecaster | None:
        """The statistical model with all of the head's corrections."""
        return self._corrected(self.statistical)

    @cached_property
    def with_head(self) -> Forecaster | None:
        """With as much of them as the head has earned."""
        card, weights = self.model.card, (self.model.card.weights or {}).items()
        if not self.statistical:
            return None
        together = Blended(self.statistical, self.head, {target: own.head for target, own in weights}, card.lookback)
        if not card.uses_head or not (alone := {target: own.alone for target, own in weights if own.alone}):
            return together
        from stagetune.training.forecasting.head.forecaster import ByCompany

        return ByCompany(together, replace(together, blends=alone), self._reader)

    @cached_property
    def backbone(self) -> Forecaster | None:
        """What the backbone's weight moves the forecast towards."""
        if self.model.card.backbone_gives != "view":
            return self.own
        is_read = self.model.head is not None and self.model.head.shape.view > 0
        return self._corrected(self.with_head, self.model.backbone) if is_read else None

    @cached_property
    def own(self) -> Forecaster | None:
        """The backbone's own forecast, with no head."""
        if self.model.backbone and self.model.card.backbone_gives == "targets":
            return self.model.backbone.forecaster()
        return self.raw and CalibratedNetwork(self.raw, self.model.card.calibration)

    @cached_property
    def raw(self) -> RawNetwork | None:
        backbone = self.model.backbone
        return RawNetwork(backbone, self.paths, self.seed, self.sampling) if backbone else None

    def batches(self, histories: Histories, runs_backbone: bool) -> list[list[int]]:
        """Places to forecast together. A series' histories stay near each other, since they share work."""
        order = np.concatenate([places for _, places in histories.by_series()])
        if runs_backbone and self.raw:
            samples = self.raw.samples if self.model.card.serves_samples else 1
            return [
                order[batch].tolist() for batch in self.raw.network.batches(self.raw.seen(histories[order]), samples)
            ]
        return [
            part.tolist()
            for part in np.array_split(order, min(len(order), 1 + histories.future.size // _CELLS_AT_ONCE))
        ]

    def _corrected(self, lower: Forecaster | None, backbone: Network | None = None) -> Forecaster | None:
        from stagetune.training.forecasting.head.forecaster import Corrected

        return Corrected(lower, head, self._reader, backbone) if lower and (head := self.model.head) else None

    @cached_property
    def _reader(self) -> Reader:
        card, head = self.model.card, self.model.head
        assert self.statistical and head
        return Reader(self.statistical, card.lookback, head.shape.symbols, head.shape.least_company)


def own_parts(card: Card, folder: Path) -> dict[str, Path]:
    """Those of a model's folder that are not its backbone's."""
    has = {HEAD: card.has_head, RANKER: card.signal_is_real is not None}
    return {part: folder / part for part in has if has[part]}


def load_card(folder: Path) -> Card:
    """Published weights have none. The cards of earlier releases lack the family and the cutoff, and have one blend."""
    fields = {"family": family_of(folder).name} | (read_card(folder) or {"adjust": "auto"})
    if blend := fields.get("blend"):
        fields["weights"] = {"close": {"backbone": blend}}
    try:
        card = Card.model_validate(fields)
    except ValidationError as error:
        cause = f"the card's {error.errors()[0]['loc'][0]} is damaged"
        raise InputError(cause, place=str(folder / CARD_FILE), fix="export the model again") from None
    if card.family not in FAMILIES:
        cause = f"this version has no family of networks called {card.family}"
        raise InputError(cause, place=str(folder / CARD_FILE), fix="upgrade Stagetune")
    if card.lineage.pretrained and not card.lineage.cutoff:
        card.lineage.cutoff = FAMILIES[card.family].cutoff(folder)
        if card.lineage.used_until and card.lineage.used_until.date() <= card.lineage.cutoff:
            # A weight earned on seen bars is void.
            card.weights, card.tested_on_seen_bars = card.weights and {"close": Weights()}, True
    return card
