"""The two training objectives.

Training scores every position of a window, as upstream does, unless `predictor.loss` is `horizon`. Held-out losses
score only the bars after the lookback: that may lie in an earlier split, and its own statistics have gone into its
normalisation.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from stagetune.training.engine.buckets import Bucket
from stagetune.training.engine.objective import Draw, Loss, Objective
from stagetune.training.engine.randomness import Ids, uniform
from stagetune.training.engine.world import to_device
from stagetune.training.forecasting.data.windows import TrainingData
from stagetune.training.forecasting.families.kronos.inputs import Inputs, normalised
from stagetune.training.forecasting.families.kronos.model.files import (
    load_predictor,
    load_tokenizer,
    save_model,
    tokenizer_shape,
)
from stagetune.training.forecasting.families.kronos.model.predictor import TokenPredictor, draw
from stagetune.training.forecasting.families.kronos.model.tokenizer import Tokenizer, Tokens, usage_loss
from stagetune.training.forecasting.model.family import Start


class TokenizerObjective(Objective[Tokenizer, Tensor]):
    monitor = "reconstruction"
    has_statistic = prefetches = uses_every_parameter = True

    def __init__(self, data: TrainingData, start: Start) -> None:
        self._data, self._start = data, start
        self._shape = tokenizer_shape(start.model)
        self.buckets, self.held_out = data.train.buckets, data.held_out.buckets

    def build_model(self) -> Tokenizer:
        return load_tokenizer(self._start.model, self._start.fresh)

    def batch(self, draw: Draw) -> Tensor:
        return normalised(self._data.train.gather(draw.bucket, draw.ids), self._data.device).bars

    def loss(self, model: Tokenizer, batch: Tensor) -> Loss:
        latent = model.latent(batch)
        coarse, full = ((bars - batch).square().mean(-1).sum() for bars in model.reconstruct(latent))
        quantizer = model.quantizer_loss(latent).sum()
        return Loss(
            (coarse + full + quantizer) / 2,
            batch.shape[:2].numel(),
            {"reconstruction": full, "coarse_reconstruction": coarse, "quantizer": quantizer},
            model.bit_odds(latent).sum((0, 1)),
        )

    def statistic(self, model: Tokenizer, batch: Tensor) -> tuple[Tensor, float]:
        return model.bit_odds(model.latent(batch)).sum((0, 1)), batch.shape[:2].numel()

    def statistic_loss(self, mean: Tensor) -> Tensor:
        return usage_loss(self._shape, mean) / 2

    def evaluate(self, model: Tokenizer, bucket: Bucket, ids: Ids) -> Mapping[str, float]:
        windows = normalised(self._data.held_out.gather(bucket, ids), self._data.device)
        errors = reconstruction_errors(model, model.encode(windows.bars), windows)
        return {"reconstruction": errors.double().sum().item(), "weight": errors.numel()}

    def export(self, model: Tokenizer, folder: Path) -> None:
        save_model(model, folder)


@dataclass(frozen=True)
class TokenBatch:
    tokens: Tokens
    calendar: Tensor

    uniform: Tensor | None
    """For sampling the coarse token that the fine head is told. None tells it the true one."""

    unscored: int = 0
    """How many bars after the first are only read."""


class PredictorObjective(Objective[TokenPredictor, TokenBatch]):
    prefetches = uses_every_parameter = True

    def __init__(self, data: TrainingData, start: Start, tokenizer: Tokenizer) -> None:
        self._data, self._start = data, start
        self._tokenizer = tokenizer.to(data.device).eval().requires_grad_(False)
        self.buckets, self.held_out = data.train.buckets, data.held_out.buckets

    def build_model(self) -> TokenPredictor:
        return load_predictor(self._start.model, self._tokenizer.shape, self._start.fresh)

    def batch(self, draw: Draw) -> TokenBatch:
        windows = normalised(self._data.train.gather(draw.bucket, draw.ids), self._data.device)
        numbers = torch.from_numpy(uniform(draw.seed, draw.ids, draw.bucket.length - 1))
        unscored = windows.lookback - 1 if self._data.horizon_only else 0
        return TokenBatch(self._encode(windows), windows.calendar, to_device(numbers, self._data.device), unscored)

    def loss(self, model: TokenPredictor, batch: TokenBatch) -> Loss:
        coarse, fine = token_losses(model, batch)
        terms = {"coarse": coarse.sum(), "fine": fine.sum()}
        return Loss((terms["coarse"] + terms["fine"]) / 2, coarse.numel(), terms)

    def evaluate(self, model: TokenPredictor, bucket: Bucket, ids: Ids) -> Mapping[str, float]:
        windows = normalised(self._data.held_out.gather(bucket, ids), self._data.device)
        losses = held_out_token_losses(model, self._encode(windows), windows)
        return {"loss": losses.double().sum().item(), "weight": losses.numel()}

    def export(self, model: TokenPredictor, folder: Path) -> None:
        save_model(model, folder)

    def _encode(self, windows: Inputs) -> Tokens:
        # In fp32 whatever the precision, so that the predictor learns the tokens that it will be given in forecasts.
        with torch.autocast(self._data.device.type, enabled=False):
            return self._tokenizer.encode(windows.bars)


def token_losses(model: TokenPredictor, batch: TokenBatch) -> tuple[Tensor, Tensor]:
    """The coarse and the fine cross-entropy of every scored bar."""
    targets = batch.tokens[:, 1:]
    hidden = model(batch.tokens[:, :-1], batch.calendar[:, :-1])
    coarse = F.log_softmax(model.coarse_head(hidden), -1, dtype=torch.float32)
    told = targets.coarse if batch.uniform is None else draw(coarse.detach().exp(), batch.uniform)
    fine = F.log_softmax(model.fine_logits(hidden, told), -1, dtype=torch.float32)
    return _surprise(coarse, targets.coarse)[:, batch.unscored :], _surprise(fine, targets.fine)[:, batch.unscored :]


def _surprise(log_odds: Tensor, targets: Tensor) -> Tensor:
    return F.nll_loss(log_odds.flatten(0, 1), targets.flatten(), reduction="none").view(targets.shape)


def held_out_token_losses(model: TokenPredictor, tokens: Tokens, windows: Inputs) -> Tensor:
    coarse, fine = token_losses(model, TokenBatch(tokens, windows.calendar, None, windows.lookback - 1))
    return (coarse + fine) / 2


def reconstruction_errors(model: Tokenizer, tokens: Tokens, windows: Inputs) -> Tensor:
    return (model.decode(tokens).float() - windows.bars)[:, windows.lookback :].square().mean(-1)
