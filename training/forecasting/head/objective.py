"""The head's samples and its loss: the pinball loss of each target, in units of the statistical model's spread."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from stagetune.training.engine.buckets import Bucket
from stagetune.training.engine.objective import Draw, Loss, Objective
from stagetune.training.engine.randomness import Ids, uniform
from stagetune.training.engine.world import to_device
from stagetune.training.forecasting.data.histories import Histories
from stagetune.training.forecasting.head.inputs import SIGNED_COMPANY, SIGNED_OWN, Inputs, Reader
from stagetune.training.forecasting.head.network import Head, Shape, corrected
from stagetune.training.forecasting.head.parts import Averaging
from stagetune.training.forecasting.model.quantiles import MEDIAN, QUANTILES

_CELLS_AT_ONCE = 200_000
_CELLS_A_MICRO_BATCH = 20_000
_ALONE, _UNKNOWN, _MIRRORED = 0.2, 0.5, 0.5  # shares of the samples
_CLOSE_SHARE = 0.3  # of the loss: its steps overlap, so it holds far less evidence than the others
_WILDEST = 20  # units


@dataclass(frozen=True)
class Samples:
    inputs: Inputs

    gaps: np.ndarray
    """[origin, step, target, gap], and the others without the last axis."""

    outcomes: np.ndarray

    weights: np.ndarray
    """0 where there is nothing to learn."""

    @classmethod
    def of(cls, reader: Reader, histories: Histories, progress: Callable[[int, int], None]) -> Self:
        parts, count = [], 1 + histories.future.size // _CELLS_AT_ONCE
        for places in np.array_split(np.arange(len(histories)), count):
            base = reader.base(batch := histories[places])
            targets = zip(reader.statistical.targets, base.references, strict=True)
            outcomes = np.stack([target.scored(batch.outcomes(target.values), own) for target, own in targets])
            units = base.units
            outcomes = (outcomes - base.quantiles[:, MEDIAN]) / units
            gaps = np.diff(base.quantiles, axis=1) / units[:, None]
            # A size's loss is in logs, as it is scored. The close's is not, or the wildest weeks would decide it.
            weights = np.concatenate([np.ones_like(units[:1]), units[1:]]) * np.isfinite(outcomes)
            arrays = gaps.transpose(2, 3, 0, 1), outcomes.transpose(1, 2, 0), weights.transpose(1, 2, 0)
            small = [np.nan_to_num(array).clip(-_WILDEST, _WILDEST).astype(np.float16) for array in arrays]
            parts.append((*reader.inputs(batch), *small))
            progress(len(parts), count)
        *inputs, gaps, outcomes, weights = map(np.concatenate, zip(*parts, strict=True))
        return cls(Inputs(*inputs), gaps, outcomes, weights)

    def __len__(self) -> int:
        return len(self.outcomes)

    def on(self, device: torch.device, ids: Ids) -> "Batch":
        def moved(array: np.ndarray) -> Tensor:
            return to_device(torch.from_numpy(array[ids]), device)

        return Batch(
            Inputs(*map(moved, self.inputs)),
            *(moved(each).float() for each in (self.gaps, self.outcomes, self.weights)),
        )


@dataclass(frozen=True)
class Batch:
    inputs: Inputs
    gaps: Tensor
    outcomes: Tensor
    weights: Tensor

    def loss(self, corrections: Tensor) -> Tensor:
        """For each target, the sum over the origins of the mean over steps and quantiles."""
        errors = self.outcomes[..., None] - corrected(self.gaps, corrections)
        levels = to_device(torch.tensor(QUANTILES) / 100, errors.device)
        return ((errors * (levels - (errors < 0).float())).mean(3) * self.weights).mean(1).sum(0)


@dataclass(frozen=True)
class Views:
    """What the backbone saw at some of the samples, since it is far slower than the head."""

    ids: Ids
    values: np.ndarray

    trained: int
    """So many of the first are trained on. The others are held out."""

    share: float
    """Of the samples that bring one of these along."""


class HeadObjective(Objective[Averaging[Head], tuple[Batch, Batch | None, Tensor | None]]):
    prefetches = uses_every_parameter = True

    def __init__(
        self, start: Shape | Path, samples: Samples, split: tuple[Ids, Ids], views: Views | None, device: torch.device
    ) -> None:
        """`split` has the samples to train on, and those that choose the checkpoint."""
        self._start, self._samples, self._views, self._device = start, samples, views, device
        self._train, self._held_out = split
        self.may_keep_start = isinstance(start, Shape)  # a trained start would win on the samples that it knows
        _, steps, targets = samples.outcomes.shape
        self.buckets, self.held_out = ([Bucket("origins", len(ids), steps)] for ids in split)
        self.micro_batch = max(1, _CELLS_A_MICRO_BATCH // steps)
        self._shares = to_device(torch.tensor([_CLOSE_SHARE, *[1.0] * (targets - 1)]), device)

    def build_model(self) -> Averaging[Head]:
        return Averaging(Head.load(self._start) if isinstance(self._start, Path) else Head(self._start))

    def after_step(self, model: Averaging[Head]) -> None:
        model.update()

    def batch(self, draw: Draw) -> tuple[Batch, Batch | None, Tensor | None]:
        chances = uniform(draw.seed, draw.ids, 5)
        batch = self._varied(self._train[draw.ids], chances[:, :3] < (_ALONE, _UNKNOWN, _MIRRORED))
        if not (views := self._views):
            return batch, None, None
        chances = chances[chances[:, 3] < views.share]
        chosen = (chances[:, 4].astype(np.float64) * views.trained).astype(np.int64)
        viewed = self._varied(views.ids[chosen], chances[:, :3] < (_ALONE, _UNKNOWN, 0))  # a view cannot be mirrored
        return batch, viewed, to_device(torch.from_numpy(views.values[chosen]), self._device)

    def _varied(self, ids: Ids, changes: np.ndarray) -> Batch:
        """Some samples lose their company or their symbol, so that it learns to forecast one that is alone or new. Some
        have their prices mirrored, or it would learn by heart which way the market went on each date."""
        batch = self._samples.on(self._device, ids)
        is_alone, is_unknown, is_mirrored = to_device(torch.from_numpy(changes), self._device).T
        signs = 1 - 2 * is_mirrored[:, None]
        batch.inputs.company.mul_(~is_alone[:, None])[:, :SIGNED_COMPANY] *= signs
        batch.inputs.own[:, :SIGNED_OWN] *= signs
        batch.inputs.symbol.mul_(~is_unknown)
        batch.outcomes[..., 0] *= signs
        batch.gaps[:, :, 0] = torch.where(is_mirrored[:, None, None], batch.gaps[:, :, 0].flip(-1), batch.gaps[:, :, 0])
        return batch

    def loss(self, model: Averaging[Head], batch: tuple[Batch, Batch | None, Tensor | None]) -> Loss:
        head, (own, viewed, view) = model.network, batch
        with torch.autocast(self._device.type, enabled=False):  # it is too small to gain from less precision
            losses = own.loss(head(own.inputs))
            total = losses @ self._shares
            if viewed is not None and view is not None:
                corrections = head(viewed.inputs).detach() + head.of_view(viewed.inputs, view)
                total = total + viewed.loss(corrections) @ self._shares
        return Loss(total, len(own.outcomes), dict(zip(head.shape.targets, losses, strict=True)))

    def evaluate(self, model: Averaging[Head], bucket: Bucket, ids: Ids) -> Mapping[str, float]:
        head, batch = model.averaged(), self._samples.on(self._device, self._held_out[ids])
        with torch.autocast(self._device.type, enabled=False):
            losses = batch.loss(head(batch.inputs))
            total, *each = torch.cat([(losses @ self._shares)[None], losses]).tolist()
            gain = self._gain_of_views(head, self._held_out[ids])
        return {"loss": total, **dict(zip(head.shape.targets, each, strict=True)), "weight": len(ids), **gain}

    def _gain_of_views(self, head: Head, ids: Ids) -> dict[str, float]:
        if not (views := self._views):
            return {}
        places = views.trained + np.flatnonzero(np.isin(views.ids[views.trained :], ids))
        batch = self._samples.on(self._device, views.ids[places])
        own, view = head(batch.inputs), to_device(torch.from_numpy(views.values[places]), self._device)
        gain = (batch.loss(own) - batch.loss(own + head.of_view(batch.inputs, view))) @ self._shares
        return {"backbone_gain": gain.item() * len(self._held_out) / (len(views.ids) - views.trained)}

    def summarise(self, sums: Mapping[str, float]) -> dict[str, float]:
        """What the backbone's branch gains counts, or it would be lost with a head that finds nothing by itself. What
        it loses does not, since it then earns no weight."""
        metrics = super().summarise(sums)
        return metrics | {"loss": metrics["loss"] - max(0, metrics.get("backbone_gain", 0))}

    def export(self, model: Averaging[Head], folder: Path) -> None:
        model.averaged().save(folder)
