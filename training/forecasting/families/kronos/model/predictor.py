"""The predictor: a causal transformer that gives the next bar's coarse token and then, knowing that, its fine one."""

from itertools import accumulate

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stagetune.training.engine.kernels import Linear, dropout
from stagetune.training.engine.world import to_device
from stagetune.training.forecasting.families.kronos.model.blocks import (
    Memory,
    Norm,
    Stack,
    causal_attention,
    rotary_angles,
    rotate,
)
from stagetune.training.forecasting.families.kronos.model.shapes import FINE_HEADS, PredictorShape
from stagetune.training.forecasting.families.kronos.model.tokenizer import Tokens

CALENDAR_ROWS = {"minute": 60, "hour": 24, "weekday": 7, "day": 32, "month": 13}
_CALENDAR_OFFSETS = [0, *accumulate(CALENDAR_ROWS.values())][:-1]
_FUSED = {"qkv": 3, "gate_up": 2, "fine_kv": 2}


def _table(rows: int, width: int) -> nn.Embedding:
    """Left at zero: drawing its weights on the meta device would import a second's worth of torch."""
    return nn.Embedding(rows, width, _weight=torch.zeros(rows, width))


class TokenPredictor(nn.Module):
    def __init__(self, shape: PredictorShape) -> None:
        super().__init__()
        self.shape = shape
        width = shape.d_model
        self.coarse_embedding = _table(2**shape.s1_bits, width)
        self.fine_embedding = _table(2**shape.s2_bits, width)
        self.fusion = Linear(2 * width, width)
        self.calendar = _table(sum(CALENDAR_ROWS.values()), width).requires_grad_(shape.learn_te)
        self.transformer = Stack(shape, shape.n_layers)
        self.norm = Norm(width)
        self.coarse_head = Linear(width, 2**shape.s1_bits)
        self.fine_q = Linear(width, width)
        self.fine_kv = Linear(width, 2 * width)
        self.fine_out = Linear(width, width)
        self.fine_norm = Norm(width)
        self.fine_head = Linear(width, 2**shape.s2_bits)

    def initialise(self) -> None:
        """Fresh weights. Each part of a fused projection is drawn as the layer that it stands for."""
        for name, module in self.named_modules():
            if isinstance(module, nn.Embedding):
                nn.init.normal_(module.weight, std=self.shape.d_model**-0.5)
            elif isinstance(module, nn.Linear):
                for part in module.weight.detach().chunk(_FUSED.get(name.rpartition(".")[2], 1)):
                    nn.init.xavier_normal_(part)
                if module.bias is not None:
                    nn.init.zeros_(module.bias)

    def forward(self, tokens: Tokens, calendar: Tensor) -> Tensor:
        """The hidden state at every position. `coarse_head` turns it into the next coarse token's logits."""
        hidden: Tensor = self.norm(self.transformer(self.embed(tokens, self.when(calendar))))
        return hidden

    def when(self, calendar: Tensor) -> Tensor:
        rows = calendar.flatten(0, -2) + to_device(torch.tensor(_CALENDAR_OFFSETS), calendar.device)
        when: Tensor = F.embedding_bag(rows, self.calendar.weight, mode="sum").unflatten(0, calendar.shape[:-1])
        return when

    def embed(self, tokens: Tokens, when: Tensor) -> Tensor:
        return dropout(self._fuse(tokens) + when, self.training * self.shape.token_dropout_p)

    def fine_logits(self, hidden: Tensor, next_coarse: Tensor) -> Tensor:
        """As in training, causal and rotary, at every position."""
        angles = rotary_angles(self.shape.d_model // FINE_HEADS, 0, hidden.shape[1], hidden.device)
        key, value = self.fine_keys(hidden)
        attended = causal_attention(rotate(self._fine_query(next_coarse), angles), rotate(key, angles), value)
        return self._fine_output(hidden, attended)

    def next_fine_logits(self, hidden: Tensor, next_coarse: Tensor, memory: Memory) -> Tensor:
        """As in generation, for the last position of each path. Upstream rotates nothing here, so neither do we."""
        return self._fine_output(hidden, memory.attend(self._fine_query(next_coarse)))

    def fine_keys(self, hidden: Tensor) -> tuple[Tensor, Tensor]:
        key, value = self.fine_kv(hidden).unflatten(-1, (2, FINE_HEADS, -1)).unbind(2)
        return key, value

    def _fuse(self, tokens: Tokens) -> Tensor:
        pair = torch.cat([self.coarse_embedding(tokens.coarse), self.fine_embedding(tokens.fine)], -1)
        fused: Tensor = self.fusion(pair * self.shape.d_model**0.5)
        return fused

    def _fine_query(self, next_coarse: Tensor) -> Tensor:
        query: Tensor = self.fine_q(self.coarse_embedding(next_coarse)).unflatten(-1, (FINE_HEADS, -1))
        return query

    def _fine_output(self, hidden: Tensor, attended: Tensor) -> Tensor:
        logits: Tensor = self.fine_head(self.fine_norm(hidden + self.fine_out(attended)))
        return logits


def draw(weights: Tensor, uniform: Tensor) -> Tensor:
    """A token from each row of non-negative weights, given a number in [0, 1) for each row."""
    cumulative = weights.cumsum(-1)
    chosen = torch.searchsorted(cumulative, uniform[..., None] * cumulative[..., -1:], right=True)
    return chosen.squeeze(-1).clamp_(max=weights.shape[-1] - 1)
