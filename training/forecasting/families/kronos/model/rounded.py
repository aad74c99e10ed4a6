"""Copies of trained models for forecasts on a CPU that computes in bf16, at nearly twice the speed.

As in bf16 training, matrix products are rounded, and the sums between layers stay in fp32. oneDNN takes each weight
in its own layout, made once, and then gives a row the same result whatever rows are beside it.
"""

from copy import deepcopy
from functools import lru_cache

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stagetune.training.engine.kernels import inverse_rms
from stagetune.training.engine.world import resolve_precision
from stagetune.training.forecasting.families.kronos.model.blocks import EPSILON, Angles, Block, Stack
from stagetune.training.forecasting.families.kronos.model.predictor import TokenPredictor
from stagetune.training.forecasting.families.kronos.model.shapes import FINE_HEADS
from stagetune.training.forecasting.families.kronos.model.tokenizer import Tokenizer, Tokens

_NARROWEST = 256  # below this, the products are too small a part of the time
_USUAL_ROWS = 256
_BF16 = torch.bfloat16


def suits_rounding(predictor: TokenPredictor, device: torch.device) -> bool:
    has_kernels = device.type == "cpu" and torch.backends.mkldnn.is_available()
    return has_kernels and resolve_precision("auto", device) == "bf16" and predictor.shape.d_model >= _NARROWEST


def rounded(tokenizer: Tokenizer, predictor: TokenPredictor) -> tuple[Tokenizer, TokenPredictor]:
    """The encoder is left as it is, so a history keeps its tokens. So is the last layer, which gives the prices."""
    tokenizer = deepcopy(tokenizer)
    _round(tokenizer, "post_quant_embed", "decoder")
    return tokenizer, _Predictor(predictor)


def _round(model: Tokenizer | TokenPredictor, *names: str) -> None:
    for name in names:
        layer = getattr(model, name)
        if isinstance(layer, Stack):
            model.add_module(name, Stack(model.shape, 0).extend(map(_Block, layer)))
        else:
            model.add_module(name, _Linear(layer.weight, layer.bias))


class _Predictor(TokenPredictor):
    """A layer that reads only embeddings becomes a table of its results."""

    def __init__(self, model: TokenPredictor) -> None:
        nn.Module.__init__(self)
        self.shape, self.training = model.shape, False
        for name, layer in model.named_children():
            self.add_module(name, layer)
        _round(self, "transformer", "coarse_head", "fine_kv", "fine_out", "fine_head")
        by_coarse, by_fine = (model.fusion.weight * model.shape.d_model**0.5).chunk(2, 1)
        self._coarse = model.coarse_embedding.weight @ by_coarse.T + model.fusion.bias
        self._fine = model.fine_embedding.weight @ by_fine.T
        self._queries = model._fine_query(torch.arange(len(self._coarse))).flatten(1)

    def _fuse(self, tokens: Tokens) -> Tensor:
        return F.embedding(tokens.coarse, self._coarse).add_(F.embedding(tokens.fine, self._fine))

    def _fine_query(self, next_coarse: Tensor) -> Tensor:
        return F.embedding(next_coarse, self._queries).view(*next_coarse.shape, FINE_HEADS, -1)


class _Linear(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None = None, activation: str = "none") -> None:
        super().__init__()
        self._weight = torch.ops.mkldnn._reorder_linear_weight(weight.to(_BF16), _USUAL_ROWS)
        self._bias, self._activation = None if bias is None else bias.to(_BF16), activation

    def forward(self, x: Tensor, times: Tensor | None = None) -> Tensor:
        kernel, x = torch.ops.mkldnn._linear_pointwise, x.to(_BF16)
        product: Tensor = (
            kernel.default(x, self._weight, self._bias, self._activation, [], "")
            if times is None
            else kernel.binary(x, times, self._weight, self._bias, "mul")
        )
        return product


def _unit(x: Tensor) -> Tensor:
    """An RMS norm without its weight, which the next layer's have taken in."""
    unit: Tensor = (x * inverse_rms(x, EPSILON)).to(_BF16)
    return unit


@lru_cache(maxsize=2)  # every block of a pass is given the same angles
def _turns(angles: Angles) -> Tensor:
    return torch.complex(*(half.chunk(2, -1)[1] for half in angles))[:, None]


class _Block(Block):
    def __init__(self, block: Block) -> None:
        nn.Module.__init__(self)
        self.shape = shape = block.shape
        # Each rotary pair is put side by side, in queries and keys alike, so a rotation is one complex product.
        rows = torch.arange(3 * shape.d_model).view(3, shape.n_heads, 2, -1)
        order = torch.cat([rows[:2].mT.flatten(), rows[2].flatten()])
        self._qkv = _Linear((block.qkv.weight * block.norm1.weight)[order], block.qkv.bias[order])
        gate, up = (block.gate_up.weight * block.norm2.weight).chunk(2)
        self._gate, self._up = _Linear(gate, activation="swish"), _Linear(up)
        self._out, self._down = _Linear(block.out.weight, block.out.bias), _Linear(block.down.weight)

    def project(self, x: Tensor, angles: Angles) -> tuple[Tensor, Tensor, Tensor]:
        parts = self._qkv(_unit(x)).unflatten(-1, (3, self.shape.n_heads, -1))
        pairs = parts[:, :, :2].float()
        torch.view_as_complex(pairs.unflatten(-1, (-1, 2))).mul_(_turns(angles))
        return pairs[:, :, 0], pairs[:, :, 1], parts[:, :, 2]

    def finish(self, x: Tensor, attended: Tensor) -> Tensor:
        x = self._out(attended).float().add_(x)
        unit = _unit(x)
        after: Tensor = self._down(self._up(unit, self._gate(unit))).float().add_(x)
        return after
