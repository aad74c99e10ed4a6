"""A toy family: one linear layer from the last few moves of the close to a drift and a spread."""

from datetime import date
from pathlib import Path
from statistics import NormalDist
from typing import ClassVar

import numpy as np
import torch
from safetensors.torch import load_file, save_file

from stagetune.training.engine.objective import Loss, Objective
from stagetune.training.forecasting.data.origins import typical_move
from stagetune.training.forecasting.data.series import CLOSE
from stagetune.training.forecasting.model.family import Family, part_folder
from stagetune.training.forecasting.model.network import Distribution, Network
from stagetune.training.forecasting.model.paths import whole_bars
from stagetune.training.forecasting.model.quantiles import NORMAL_SCORES
from stagetune.training.pipeline.scores import Metric

MOVES = 4
WEIGHTS = "linear.safetensors"


class Linear(Family):
    parts: ClassVar = {"predictor": ("linear",)}
    metrics: ClassVar = {"normal_loss": Metric("Normal loss", "negative log likelihood of a move", ".4g", False, False)}

    def claims(self, model):
        if isinstance(model, str) and not Path(model).is_absolute():
            return model == "scratch:linear"
        return (part_folder(Path(model), "predictor") / WEIGHTS).is_file()

    def defaults(self, part, init, fresh):
        return {"steps": 40, "learning_rate": 0.05, "batch_size": 32}

    def objective(self, part, data, starts):
        return LinearObjective(data, starts[part])

    def load(self, parts, card, device):
        return LinearNetwork(parts["predictor"], card, device)

    def cutoff(self, model):
        return date.min  # it has no published weights


class LinearObjective(Objective):
    def __init__(self, data, start):
        self._data, self._start = data, start
        self.buckets, self.held_out = data.train.buckets, data.held_out.buckets

    def build_model(self):
        if isinstance(self._start.model, str) or self._start.fresh:
            return torch.nn.Linear(MOVES, 2)
        return _load(part_folder(self._start.model, "predictor"))

    def batch(self, draw):
        return self._data.train.gather(draw.bucket, draw.ids)

    def loss(self, model, batch):
        losses = _losses(model, batch)
        return Loss(losses.sum(), losses.numel())

    def evaluate(self, model, bucket, ids):
        losses = _losses(model, self._data.held_out.gather(bucket, ids))
        return {"loss": losses.sum().item(), "weight": losses.numel()}

    def export(self, model, folder):
        _save(model, folder)


class LinearNetwork(Network):
    has_paths = False

    def __init__(self, folder, card, device):
        super().__init__(card, device, context=512)
        self._layer = _load(folder).to(device).requires_grad_(False)

    def forecast(self, batch, samples, seed, sampling):
        bars, steps = np.stack([history.values for history in batch]), np.arange(1, len(batch[0].future) + 1)
        drift, spread = (own.cpu().numpy()[..., None] for own in _next_move(self._layer, bars[..., CLOSE]))

        def closes(scores):
            """[history, score, step]."""
            return bars[:, -1, CLOSE, None, None] + drift * steps + spread * np.outer(scores, np.sqrt(steps))

        even = [NormalDist().inv_cdf((sample + 0.5) / samples) for sample in range(samples)]
        return Distribution(closes(NORMAL_SCORES).swapaxes(0, 1), whole_bars(bars, closes(even)))

    def longest_history(self, steps):
        return self.context

    def bytes_needed(self, length, samples, steps):
        return 64 * length

    def held_out_losses(self, windows):
        return {"normal_loss": _losses(self._layer, windows)}

    def save(self, folder):
        _save(self._layer, folder / "predictor")


def _next_move(layer, closes):
    """Its drift and its spread, as prices: each is [history, 1]."""
    units = np.array([[max(typical_move(own), 1e-9)] for own in closes])
    moves = np.pad(np.diff(closes) / units, [(0, 0), (MOVES, 0)])[:, -MOVES:]
    drift, log_spread = layer(layer.weight.new_tensor(moves)).float().split(1, dim=1)
    return drift * drift.new_tensor(units), log_spread.exp() * drift.new_tensor(units)


def _losses(layer, windows):
    """[window, step]."""
    closes = windows.values[:, :-1, CLOSE]  # a window is one bar longer than its horizon needs
    drift, spread = _next_move(layer, closes[:, : windows.lookback])
    moves = drift.new_tensor(np.diff(closes[:, windows.lookback - 1 :]))
    return spread.log() + ((moves - drift) / spread) ** 2 / 2


def _load(folder):
    layer = torch.nn.Linear(MOVES, 2)
    layer.load_state_dict(load_file(folder / WEIGHTS))
    return layer


def _save(layer, folder):
    folder.mkdir(exist_ok=True)
    save_file(layer.state_dict(), folder / WEIGHTS)
