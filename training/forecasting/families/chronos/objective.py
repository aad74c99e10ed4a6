"""The pinball loss of each target's residuals, at the quantiles that are served.

The package's own loss is in units of a series' whole range, so a trend makes a window count for less. Here the unit is
a size's own spread, and for the close a random walk's, so every window and every step counts alike.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from stagetune.training.engine.buckets import Bucket
from stagetune.training.engine.objective import Draw, Loss, Objective
from stagetune.training.engine.randomness import Ids
from stagetune.training.engine.world import to_device
from stagetune.training.forecasting.data.histories import Histories
from stagetune.training.forecasting.data.series import Floats
from stagetune.training.forecasting.families.chronos.model import Model, load_model
from stagetune.training.forecasting.families.chronos.residuals import (
    MOST_BARS,
    Residuals,
    covariate_traces,
    level_weights,
)
from stagetune.training.forecasting.model.family import Examples, Start
from stagetune.training.forecasting.model.quantiles import QUANTILES
from stagetune.training.forecasting.model.targets import walk_spread
from stagetune.training.forecasting.model.volatility import MEMORY

_CLOSE_EVERY = 4  # origins, beside other targets: it has little to teach, and its gradient is the noisiest
_LEAST_SPREAD = 0.05  # of a size's logs
_WILDEST = 20  # units


@dataclass(frozen=True)
class Batch:
    past: Floats
    """[origin, target, bar]."""

    is_counted: np.ndarray
    """[origin, target]."""

    outcomes: Floats
    """[counted series, step], in these units. NaN where there is nothing to learn."""

    units: Floats
    covariates: Floats | None


class QuantileObjective(Objective[Model, Batch]):
    prefetches = True

    def __init__(self, examples: Examples, start: Start) -> None:
        self._examples, self._start = examples, start
        length = MOST_BARS + examples.train.steps
        self.buckets, self.held_out = (
            [Bucket("origins", len(histories), length)] for histories in (examples.train, examples.held_out)
        )

    def build_model(self) -> Model:
        return load_model(Path(self._start.model), self._start.fresh)

    def lora_scope(self, model: Model) -> torch.nn.Module:
        inner: torch.nn.Module = model.inner  # so that the adapter fits the package's own model
        return inner

    def heaviest(self, bucket: Bucket, count: int) -> Ids:
        return np.zeros(count, np.int64)  # its close counts

    def batch(self, draw: Draw) -> Batch:
        return self._batch(self._examples.train, draw.ids, draw.epoch)

    def _batch(self, histories: Histories, ids: Ids, epoch: int = 0) -> Batch:
        """Each origin gets a piece of its series, since they lie far apart, and the bars between them are no use."""
        statistical, rows, steps = self._examples.statistical, histories.rows[ids], histories.steps
        firsts = (rows - MEMORY).clip(0)
        series = [
            histories.series[at][first : row + steps + 1] for at, first, row in zip(ids, firsts, rows, strict=True)
        ]
        pieces = Histories(series, rows - firsts, histories.future[ids])
        residuals = Residuals.of(statistical, pieces, MOST_BARS)
        outcomes = residuals.ahead(np.stack([pieces.outcomes(target.values) for target in statistical.targets], 1))
        units, is_counted = _units(residuals, steps), np.ones(residuals.is_known.shape, bool)
        if statistical.sizes:
            is_counted[:, 0] = (ids + epoch) % _CLOSE_EVERY == 0
        covariates = covariate_traces(statistical, pieces, MOST_BARS)
        return Batch(residuals.past, is_counted, (outcomes / units)[is_counted], units[is_counted], covariates)

    def loss(self, model: Model, batch: Batch) -> Loss:
        own = model(batch.past, batch.is_counted, batch.units.shape[1], batch.covariates)
        steps = own.shape[-1]

        def beside(values: np.ndarray) -> Tensor:
            return to_device(torch.tensor(values, dtype=torch.float32), own.device)

        outcomes, units = batch.outcomes[:, :steps, None], batch.units[:, :steps, None, None]
        weights = level_weights(self._examples.statistical, model.levels, steps)[batch.is_counted.nonzero()[1]]
        # Not a matrix product, which autocast would round.
        quantiles = (beside(weights / units) * own.mT[:, :, None]).sum(3).sort(2).values
        errors = beside(np.nan_to_num(outcomes).clip(-_WILDEST, _WILDEST)) - quantiles
        losses = errors * (beside(np.divide(QUANTILES, 100)) - (errors < 0).float()) * beside(np.isfinite(outcomes))
        return Loss(losses.mean((1, 2)).sum(), len(losses))

    def evaluate(self, model: Model, bucket: Bucket, ids: Ids) -> Mapping[str, float]:
        loss = self.loss(model, self._batch(self._examples.held_out, ids))
        return {"loss": loss.total.item(), "weight": loss.weight}

    def export(self, model: Model, folder: Path) -> None:
        model.save(folder)


def _units(residuals: Residuals, steps: int) -> Floats:
    """[origin, target, step]. 1 where a target is not known."""
    is_known = residuals.is_known[..., None]
    past = np.where(is_known, residuals.past, 0)
    units = np.repeat(np.maximum(np.nanstd(past, 2, keepdims=True), _LEAST_SPREAD), steps, 2)
    units[:, 0] = walk_spread(np.sqrt(np.nanmean(np.diff(past[:, 0]) ** 2, 1)), steps)
    return np.where(is_known, units, 1)
