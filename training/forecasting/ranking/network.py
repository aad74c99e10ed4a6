"""The ranker: a linear model of the ranked features, and a small network that corrects it, starting at zero."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from stagetune.training.engine.world import to_device
from stagetune.training.forecasting.data.histories import Histories
from stagetune.training.forecasting.data.series import Floats
from stagetune.training.forecasting.head.parts import Stored
from stagetune.training.forecasting.model.covariates.encoding import Encoding
from stagetune.training.forecasting.model.forecast import Forecast, Forecaster, once
from stagetune.training.forecasting.ranking.inputs import Inputs, inputs_of

_WIDTH, _SYMBOL_WIDTH = 64, 8


class Shape(BaseModel):
    symbols: list[str]
    covariates: list[Encoding]
    horizon: int
    ranks: int
    sizes: int


class Ranker(Stored[Shape]):
    """It gives [origin, step]: the expected rank of the return from the next open, in standard deviations."""

    shape_type = Shape
    linear: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.register_buffer("linear", torch.zeros(shape.ranks, shape.horizon))
        self.symbols = nn.Embedding(len(shape.symbols) + 1, _SYMBOL_WIDTH)
        self.hidden = nn.Sequential(
            nn.Linear(shape.ranks + shape.sizes + _SYMBOL_WIDTH, _WIDTH),
            nn.SiLU(),
            nn.Linear(_WIDTH, _WIDTH),
            nn.SiLU(),
        )
        self.output = nn.Linear(_WIDTH, shape.horizon)
        nn.init.normal_(self.symbols.weight, std=0.3)
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, inputs: Inputs) -> Tensor:
        ranks = inputs.ranks.float()
        hidden = self.hidden(torch.cat([ranks, inputs.sizes.float(), self.symbols(inputs.symbol)], 1))
        signal: Tensor = ranks @ self.linear + self.output(hidden)
        return signal

    @once
    def signal(self, histories: Histories) -> Floats:
        """[history, step]. NaN for a symbol with too little company. Steps past the horizon take its last."""
        signal = np.full(histories.future.shape, np.nan)
        for places, inputs in inputs_of(histories, self.shape.symbols, self.shape.covariates):
            signal[places] = self.of(inputs, histories.steps)
        return signal

    @torch.inference_mode()
    def of(self, inputs: Inputs, steps: int) -> Floats:
        signal: Floats = self(on(self.linear.device, inputs)).cpu().double().numpy().round(5)
        return signal[:, np.arange(steps).clip(max=self.shape.horizon - 1)]


@dataclass(frozen=True)
class Ranked:
    """A forecast, with its signal."""

    lower: Forecaster
    ranker: Ranker

    def forecast(self, histories: Histories) -> Forecast:
        made, (whole, within) = self.lower.forecast(histories), histories.part_of or (histories, slice(None))
        return replace(made, signal=self.ranker.signal(whole)[within]) if histories.company else made


def on(device: torch.device, inputs: Inputs) -> Inputs:
    return Inputs(*(to_device(torch.from_numpy(array), device) for array in inputs))
