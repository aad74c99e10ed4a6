"""The ranker's samples and its loss: the squared error of each symbol's rank among its cross-section's returns."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import Tensor

from stagetune.training.engine.buckets import Bucket
from stagetune.training.engine.objective import Draw, Loss, Objective
from stagetune.training.engine.randomness import Ids, uniform
from stagetune.training.engine.world import to_device
from stagetune.training.forecasting.data.histories import Histories, evenly
from stagetune.training.forecasting.data.origins import split_by_dates
from stagetune.training.forecasting.head.parts import Averaging
from stagetune.training.forecasting.model.covariates.encoding import Encoding
from stagetune.training.forecasting.ranking.inputs import Inputs, coming_returns, inputs_of, ranked
from stagetune.training.forecasting.ranking.network import Ranker, Shape, on
from stagetune.training.forecasting.ranking.sections import Sections

_RIDGE = 0.5  # of a feature's variance: the features are much alike, and the signal is faint
_UNKNOWN = 0.2  # the share of samples that lose their symbol, so that a new one is ranked too
_MOST_HELD_OUT = 30_000


class RankerObjective(Objective[Averaging[Ranker], tuple[Inputs, Tensor]]):
    prefetches = uses_every_parameter = may_keep_start = True
    micro_batch = 4096

    def __init__(self, histories: Histories, inputs: Inputs, shape: Shape, device: torch.device) -> None:
        self._inputs, self._shape, self._device = inputs, shape, device
        self._outcomes = ranked(coming_returns(histories), Sections.of(histories).numbers).astype(np.float32)
        self._train, held_out = split_by_dates(histories)
        self._held_out = held_out[evenly(len(held_out), _MOST_HELD_OUT)]
        self.buckets, self.held_out = ([Bucket("origins", len(ids), 1)] for ids in (self._train, self._held_out))

    @classmethod
    def of(cls, histories: Histories, covariates: Sequence[Encoding], device: torch.device) -> Self | None:
        """None if there is no cross-section to learn from."""
        symbols = list(dict.fromkeys(histories.symbols))
        if not (batches := list(inputs_of(histories, symbols, covariates))):
            return None
        places, inputs = zip(*batches, strict=True)
        joined = Inputs(*map(np.concatenate, zip(*inputs, strict=True)))
        widths = {"ranks": joined.ranks.shape[1], "sizes": joined.sizes.shape[1]}
        shape = Shape(symbols=symbols, covariates=list(covariates), horizon=histories.steps, **widths)
        return cls(histories[np.concatenate(places)], joined, shape, device)

    def build_model(self) -> Averaging[Ranker]:
        ranker, ranks = Ranker(self._shape), self._inputs.ranks[self._train].astype(np.float64)
        curvature = ranks.T @ ranks + _RIDGE * len(ranks) * np.eye(ranks.shape[1])
        ranker.linear.copy_(torch.from_numpy(np.linalg.solve(curvature, ranks.T @ self._outcomes[self._train])))
        return Averaging(ranker)

    def after_step(self, model: Averaging[Ranker]) -> None:
        model.update()

    def batch(self, draw: Draw) -> tuple[Inputs, Tensor]:
        return self._batch(self._train[draw.ids], uniform(draw.seed, draw.ids, 1)[:, 0] >= _UNKNOWN)

    def loss(self, model: Averaging[Ranker], batch: tuple[Inputs, Tensor]) -> Loss:
        return Loss(self._error(model.network, *batch), len(batch[1]))

    def evaluate(self, model: Averaging[Ranker], bucket: Bucket, ids: Ids) -> Mapping[str, float]:
        return {"loss": float(self._error(model.averaged(), *self._batch(self._held_out[ids]))), "weight": len(ids)}

    def export(self, model: Averaging[Ranker], folder: Path) -> None:
        model.averaged().save(folder)

    def _batch(self, ids: Ids, is_known: np.ndarray | bool = True) -> tuple[Inputs, Tensor]:
        ranks, sizes, symbols = (array[ids] for array in self._inputs)
        outcomes = to_device(torch.from_numpy(self._outcomes[ids]), self._device)
        return on(self._device, Inputs(ranks, sizes, symbols * is_known)), outcomes

    def _error(self, ranker: Ranker, inputs: Inputs, outcomes: Tensor) -> Tensor:
        with torch.autocast(self._device.type, enabled=False):  # it is too small to gain from less precision
            error: Tensor = (ranker(inputs) - outcomes).square().mean(1).sum()
        return error
