"""Quicker ways to run common layers on a CPU. They give torch's own results, up to rounding."""

import math
import platform
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

_FEWEST_ROWS = 32
_FEWEST_PRODUCTS = 2**22  # below these, oneDNN's set-up costs more than it saves
_LONGEST_PLAIN_ATTENTION = 512  # the gain fades as the whole square of scores outgrows the cache


@cache
def _prefers_onednn() -> bool:
    """torch multiplies fp32 matrices with MKL, which runs at half of oneDNN's speed on AMD's AVX-512 cores.

    Decided from the hardware and never by timing, which could send a resumed run down the other path.
    """
    if not (torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"):
        return False
    return platform.system() == "Linux" and "AuthenticAMD" in Path("/proc/cpuinfo").read_text()


def _suits_onednn(rows: Tensor, weight: Tensor) -> bool:
    count = math.prod(rows.shape[:-1])
    return (
        rows.is_cpu
        and rows.dtype == weight.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
        and not torch.compiler.is_compiling()
        and count >= _FEWEST_ROWS
        and count * weight.numel() >= _FEWEST_PRODUCTS
        and _prefers_onednn()
    )


def _onednn(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    product: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return product


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x, weight)
        return _onednn(x, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = context.saved_tensors
        rows, by_rows = x.flatten(0, -2).contiguous(), gradient.flatten(0, -2).contiguous()
        by_x = by_weight = by_bias = None
        if context.needs_input_grad[0]:
            by_x = _onednn(by_rows, weight.T).view(x.shape)
        if context.needs_input_grad[1]:  # oneDNN copies its first operand, so that is the narrower one
            is_narrow = weight.shape[0] <= weight.shape[1]
            by_weight = _onednn(by_rows.T, rows.T) if is_narrow else _onednn(rows.T, by_rows.T).T
        if context.needs_input_grad[2]:
            by_bias = by_rows.sum(0)
        return by_x, by_weight, by_bias


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    if not _suits_onednn(x, weight):
        return F.linear(x, weight, bias)
    product: Tensor = _OneDnnLinear.apply(x, weight, bias)  # type: ignore[no-untyped-call]
    return product


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def use_fast_linear_layers(model: nn.Module) -> None:
    """Leaves the weights and their names as they are."""
    for module in model.modules():
        if type(module) is nn.Linear:
            module.__class__ = Linear


def large_empty(like: Tensor, *shape: int) -> Tensor:
    """NumPy asks Linux for huge pages. torch does not, and then takes a page fault for every 4 kB that it fills."""
    size = math.prod(shape) * like.itemsize
    if not (like.is_cpu and size):
        return like.new_empty(shape)
    return torch.from_numpy(np.empty(size, np.uint8)).view(like.dtype).view(shape)


def weighted_sum(values: Tensor, weights: Tensor) -> Tensor:
    """Of [term, ..., width] by [..., term]. On a CPU, as bags of embeddings, which keep no products."""
    terms, width = len(values), values.shape[-1]
    if not (values.is_cpu and terms):
        return (values * weights.movedim(-1, 0)[..., None]).sum(0)
    rows = torch.arange(weights.numel()).view(terms, -1).T
    sums = F.embedding_bag(rows, values.view(-1, width), mode="sum", per_sample_weights=weights.reshape(-1, terms))
    return sums.view(values.shape[1:])


def inverse_rms(x: Tensor, epsilon: float) -> Tensor:
    scale: Tensor = torch.linalg.vector_norm(x, dim=-1, keepdim=True).square_().div_(x.shape[-1]).add_(epsilon).rsqrt_()
    return scale


class _CpuRmsNorm(torch.autograd.Function):
    """In half the passes over memory that torch takes on a CPU, where it has no fused kernel."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
        scale = inverse_rms(x, epsilon)
        unit: Tensor = x * scale
        context.save_for_backward(unit, scale, weight)
        return unit * weight

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        unit, scale, weight = context.saved_tensors
        product = gradient * unit
        along = (product @ weight)[..., None] / -len(weight)
        return (gradient * weight).addcmul_(unit, along).mul_(scale), product.flatten(0, -2).sum(0), None


def rms_norm(x: Tensor, weight: Tensor, epsilon: float) -> Tensor:
    """Always in fp32."""
    if not x.is_cpu:
        return F.rms_norm(x.float(), weight.shape, weight, epsilon)
    if not torch.is_grad_enabled():
        return (x * inverse_rms(x.float(), epsilon)).mul_(weight)
    normed: Tensor = _CpuRmsNorm.apply(x.float(), weight, epsilon)  # type: ignore[no-untyped-call]
    return normed


class _CpuSwiglu(torch.autograd.Function):
    """Writes both halves of the gradient in place, where autograd would make them apart and then join them."""

    @staticmethod
    def forward(context: Any, both: Tensor) -> Tensor:
        gate, up = both.chunk(2, -1)
        opened = F.silu(gate)
        context.save_for_backward(both, opened)
        return opened * up

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        both, opened = context.saved_tensors
        by_both = torch.empty_like(both)
        (gate, up), (by_gate, by_up) = both.chunk(2, -1), by_both.chunk(2, -1)
        torch.ops.aten.silu_backward.grad_input(torch.mul(gradient, up, out=by_gate), gate, grad_input=by_gate)
        torch.mul(gradient, opened, out=by_up)
        return by_both


def swiglu(both: Tensor) -> Tensor:
    """The SiLU of the last axis's first half, times its second half."""
    if both.is_cpu and both.requires_grad and not torch.compiler.is_compiling():
        gated: Tensor = _CpuSwiglu.apply(both)  # type: ignore[no-untyped-call]
        return gated
    gate, up = both.chunk(2, -1)
    return F.silu(gate).mul_(up)


def dropout(x: Tensor, share: float) -> Tensor:
    """On a CPU most of dropout's cost is its random numbers, so each 64-bit draw is cut into four."""
    if share == 0:
        return x
    if not x.is_cpu:
        return F.dropout(x, share)
    draws = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    kept = draws.view(torch.int16)[: x.numel()].view(x.shape).float().ge_(round(share * 2**16) - 2**15)
    if x.dtype == kept.dtype:  # which saves a pass going back; bf16 would round the factor
        return x * kept.mul_(1 / (1 - share))
    return (x * kept.to(x.dtype)).mul_(1 / (1 - share))


def suits_plain_attention(value: Tensor, dropout_share: float) -> bool:
    """torch's fused CPU kernel has no dropout, and in bf16 takes several times as long as plain matrix products."""
    is_short_bf16 = value.dtype == torch.bfloat16 and value.shape[-2] <= _LONGEST_PLAIN_ATTENTION
    return value.is_cpu and (dropout_share > 0 or is_short_bf16)


def plain_attention(query: Tensor, key: Tensor, value: Tensor, scale: float, dropout_share: float) -> Tensor:
    """Causal. All are [batch, head, position, width]; a key head may serve several neighbouring query heads.

    The scores have the values' precision, as in transformers' eager attention; torch's fused kernel keeps them in fp32.
    """
    length, width = query.shape[-2:]
    groups = key.shape[:2].numel()
    future = torch.full((length, length), -torch.inf, dtype=value.dtype).triu_(1)
    future = future.repeat(query.shape[1] // key.shape[1], 1)
    queries, keys = (part.to(value.dtype).reshape(groups, -1, width) for part in (query, key))
    weights = torch.baddbmm(future, queries, keys.mT, alpha=scale).softmax(-1)
    return (dropout(weights, dropout_share) @ value.flatten(0, 1)).view(query.shape)
