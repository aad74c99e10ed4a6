"""The head's layers. They give a shift of the median and a factor on each gap between two quantiles, all 0 at first."""

import torch
import torch.nn.functional as F
from pydantic import BaseModel
from torch import Tensor, nn

from stagetune.training.forecasting.head.inputs import Inputs
from stagetune.training.forecasting.head.parts import Stored
from stagetune.training.forecasting.model.quantiles import MEDIAN, QUANTILES
from stagetune.training.forecasting.model.seasons import KIND_COUNTS

_WIDTH, _STEP_WIDTH, _SYMBOL_WIDTH = 128, 64, 8
_MOST_STEPS = 64  # later ones share an embedding
_WAVES = 12
_VIEW_DROPOUT = 0.3


class Shape(BaseModel):
    targets: list[str]
    symbols: list[str]
    least_company: int | None
    horizon: int

    own: int
    company: int
    ahead: int

    view: int = 0
    """The width of what the backbone sees, if the head reads one."""


class _Steps(nn.Module):
    """From what is known of an origin, and of each coming bar, to that bar's corrections."""

    def __init__(self, targets: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(_STEP_WIDTH, _STEP_WIDTH)
        self.output = nn.Linear(_STEP_WIDTH, targets * len(QUANTILES))
        nn.init.zeros_(self.output.weight)
        nn.init.zeros_(self.output.bias)

    def forward(self, origin: Tensor, bars: Tensor) -> Tensor:
        shift, gain = origin[:, None].chunk(2, -1)
        hidden = F.silu(shift + (1 + gain) * bars)
        corrections: Tensor = self.output(hidden + F.silu(self.hidden(hidden))).unflatten(-1, (-1, len(QUANTILES)))
        return corrections


class Head(Stored[Shape]):
    """Corrections are [origin, step, target, quantile]."""

    shape_type = Shape
    waves: Tensor
    flags: Tensor

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.symbols = nn.Embedding(len(shape.symbols) + 1, _SYMBOL_WIDTH)
        self.trunk = nn.Sequential(
            nn.Linear(shape.own + shape.company + _SYMBOL_WIDTH + _STEP_WIDTH, _WIDTH),
            nn.SiLU(),
            nn.Linear(_WIDTH, _WIDTH),
            nn.SiLU(),
            nn.Linear(_WIDTH, 2 * _STEP_WIDTH),
        )
        # Times of day are told by waves, so that neighbouring ones are alike.
        angles = torch.outer(torch.arange(KIND_COUNTS[0]) * 2 * torch.pi / KIND_COUNTS[0], torch.arange(1, _WAVES + 1))
        self.register_buffer("waves", torch.cat([angles.sin(), angles.cos()], 1) / 2, persistent=False)
        self.register_buffer("flags", torch.eye(KIND_COUNTS[2]), persistent=False)
        self.bars = nn.Linear(shape.ahead + 2 * _WAVES + sum(KIND_COUNTS[1:]), _STEP_WIDTH)
        self.places = nn.Embedding(min(shape.horizon, _MOST_STEPS), _STEP_WIDTH)
        self.steps = _Steps(len(shape.targets))
        for table in (self.symbols, self.places):
            nn.init.normal_(table.weight, std=0.1)
        if shape.view:  # last, so that the rest starts the same without it
            self.view = nn.Linear(shape.view + 2 * _STEP_WIDTH, 2 * _STEP_WIDTH)
            self.view_steps = _Steps(len(shape.targets))

    def forward(self, inputs: Inputs) -> Tensor:
        corrections: Tensor = self.steps(*self._read(inputs))
        return corrections

    def of_view(self, inputs: Inputs, view: Tensor) -> Tensor:
        """What the backbone's branch adds. It sends the rest no gradient, so that each can be judged by itself."""
        with torch.no_grad():
            origin, bars = self._read(inputs)
        seen = F.dropout(F.layer_norm(view.float(), view.shape[1:]), _VIEW_DROPOUT, self.training)
        corrections: Tensor = self.view_steps(
            self.view(torch.cat([origin, seen * (8 / self.shape.view) ** 0.5], 1)), bars
        )
        return corrections

    def _read(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        slots, weekdays, pauses = inputs.kinds.long().unbind(-1)
        when = [self.waves[slots], self.flags[weekdays, : KIND_COUNTS[1]], self.flags[pauses]]
        bars = self.bars(torch.cat([inputs.ahead.float(), *when], -1))
        known = [inputs.own.float(), inputs.company.float(), self.symbols(inputs.symbol), bars[:, 0]]
        places = torch.arange(bars.shape[1], device=bars.device).clamp(max=self.places.num_embeddings - 1)
        return self.trunk(torch.cat(known, 1)), bars + self.places(places)


def corrected(gaps: Tensor, corrections: Tensor) -> Tensor:
    """[..., quantile], from the statistical model's median. `gaps` lie between its quantiles, so none can cross."""
    shift, factors = corrections[..., :1], corrections[..., 1:].clamp(-6, 3).exp()
    # Each quantile is the sum of the gaps between it and the median.
    places = torch.arange(len(QUANTILES), device=gaps.device)
    signs = (places[:-1, None] < places).to(gaps.dtype) - (places[:-1, None] < MEDIAN).to(gaps.dtype)
    return shift + (gaps * factors) @ signs
