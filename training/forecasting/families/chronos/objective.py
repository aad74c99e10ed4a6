"""The pinball loss of the close over the horizon.

The package's own loss is in units of the lookback's price range, so a trend makes a window count for less. Here the
unit is the spread of a random walk, so every window and every step counts alike.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from stagetune.training.engine.buckets import Bucket
from stagetune.training.engine.objective import Draw, Loss, Objective
from stagetune.training.engine.randomness import Ids
from stagetune.training.engine.world import to_device
from stagetune.training.forecasting.data.origins import typical_move
from stagetune.training.forecasting.data.series import CLOSE
from stagetune.training.forecasting.data.windows import TrainingData, WindowBatch
from stagetune.training.forecasting.families.chronos.model import Model, load_model
from stagetune.training.forecasting.model.family import Start
from stagetune.training.forecasting.model.targets import walk_spread


class QuantileObjective(Objective[Model, WindowBatch]):
    prefetches = True

    def __init__(self, data: TrainingData, start: Start) -> None:
        self._data, self._start = data, start
        self.buckets, self.held_out = data.train.buckets, data.held_out.buckets

    def build_model(self) -> Model:
        return load_model(Path(self._start.model), self._start.fresh)

    def lora_scope(self, model: Model) -> torch.nn.Module:
        inner: torch.nn.Module = model.inner  # so that the adapter fits the package's own model
        return inner

    def batch(self, draw: Draw) -> WindowBatch:
        return self._data.train.gather(draw.bucket, draw.ids)

    def loss(self, model: Model, batch: WindowBatch) -> Loss:
        losses = quantile_losses(model, batch)
        return Loss(losses.sum(), losses.numel())

    def evaluate(self, model: Model, bucket: Bucket, ids: Ids) -> Mapping[str, float]:
        losses = quantile_losses(model, self._data.held_out.gather(bucket, ids))
        return {"loss": losses.double().sum().item(), "weight": losses.numel()}

    def export(self, model: Model, folder: Path) -> None:
        model.save(folder)


def quantile_losses(model: Model, windows: WindowBatch) -> Tensor:
    """[window, step]. A window whose lookback is flat has no unit, and scores 0."""
    seen = windows.values[:, : windows.lookback]
    ahead = windows.values[:, windows.lookback : -1, CLOSE]  # a window is one bar longer than its horizon needs
    quantiles = model(seen, ahead.shape[1])
    steps = quantiles.shape[-1]

    def beside_quantiles(values: ArrayLike) -> Tensor:
        return to_device(torch.tensor(values, dtype=quantiles.dtype), quantiles.device)

    errors = beside_quantiles(ahead[:, None, :steps]) - quantiles
    levels = beside_quantiles(model.levels)[:, None]
    units = walk_spread(np.array([typical_move(closes) for closes in seen[..., CLOSE]]), steps)
    pinball = torch.maximum(levels * errors, (levels - 1) * errors).mean(1)
    losses: Tensor = pinball / beside_quantiles(np.where(units > 0, units, np.inf))
    return losses
