"""The transformer that both models are made of, with a key-value cache whose history is shared by many paths."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from stagetune.training.engine.kernels import (
    Linear,
    dropout,
    large_empty,
    plain_attention,
    rms_norm,
    suits_plain_attention,
    swiglu,
    weighted_sum,
)
from stagetune.training.engine.world import to_device
from stagetune.training.forecasting.families.kronos.model.shapes import Shape

Angles = tuple[Tensor, Tensor]
EPSILON = 1e-5
_QUERIES_AT_ONCE = 512  # each has a score for the whole history, which would outgrow all else in memory


def rotary_frequencies(head_width: int) -> Tensor:
    return 1.0 / 10_000.0 ** (torch.arange(0, head_width, 2, dtype=torch.float32) / head_width)


@lru_cache(maxsize=256)
@torch.inference_mode(False)  # training may use what a forecast has cached
def rotary_angles(head_width: int, first: int, count: int, device: torch.device) -> Angles:
    """Cosines and signed sines, each [count, 1, head width]."""
    turns = torch.arange(first, first + count, dtype=torch.float32)[:, None, None] * rotary_frequencies(head_width)
    cos, sin = turns.cos(), turns.sin()
    return to_device(torch.cat([cos, cos], -1), device), to_device(torch.cat([-sin, sin], -1), device)


def rotate(x: Tensor, angles: Angles) -> Tensor:
    """x is [batch, position, head, width]. Dimension i pairs with i + width / 2."""
    cos, sin = angles
    return torch.addcmul(x * cos.to(x.dtype), x.roll(x.shape[-1] // 2, -1), sin.to(x.dtype))


def causal_attention(query: Tensor, key: Tensor, value: Tensor, dropout_share: float = 0.0) -> Tensor:
    """From [batch, position, head, width] to [batch, position, head * width]."""
    query, key, value = query.transpose(1, 2), key.transpose(1, 2), value.transpose(1, 2)
    if suits_plain_attention(value, dropout_share):
        mixed = plain_attention(query, key, value, query.shape[-1] ** -0.5, dropout_share)
    else:
        mixed = F.scaled_dot_product_attention(query, key, value, dropout_p=dropout_share, is_causal=True)
    return mixed.transpose(1, 2).flatten(2)


def attention_after(history: tuple[Tensor, Tensor], query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """`causal_attention` within each path, [batch * path, step, head, width], and over its history."""
    (_, steps, heads, width), (batch, length) = query.shape, history[0].shape[:2]
    shared_key, shared_value = (part.to(value.dtype).transpose(1, 2) for part in history)
    future = value.new_full((steps, steps), -torch.inf).triu_(1)

    def attend(*parts: Tensor) -> Tensor:
        query, key, own = (part.to(value.dtype).permute(0, 3, 1, 2, 4).contiguous() for part in parts)
        own_scores = query @ key.mT + future
        scores = torch.cat([query.flatten(2, 3) @ shared_key.mT, own_scores.flatten(2, 3)], -1)
        shared, private = scores.float().softmax(-1).to(own.dtype).split([length, steps], -1)
        mixed: Tensor = (shared @ shared_value).view_as(own) + private.view_as(own_scores) @ own
        return mixed.permute(0, 2, 3, 1, 4)

    paths = max(1, _QUERIES_AT_ONCE // steps)
    groups = (part.unflatten(0, (batch, -1)).split(paths, 1) for part in (query * width**-0.5, key, value))
    return torch.cat(list(map(attend, *groups)), 1).reshape(-1, steps, heads * width)


@dataclass(frozen=True)
class Slot:
    """Where a step's keys and values go."""

    index: Tensor | slice
    """Of one slot."""

    mask: Tensor
    """For each slot that is attended to: 0 up to this one, and minus infinity after it."""


class Memory:
    """One attention's keys and values: a history's, held once, and a slot for each step that its paths will add."""

    def __init__(self, key: Tensor, value: Tensor, paths: int, steps: int) -> None:
        batch, length, heads, width = key.shape
        shared = large_empty(value, 2, batch, heads, length, width)
        shared[0], shared[1] = key.transpose(1, 2), value.transpose(1, 2)
        self._key, self._value = shared[0].mT, shared[1]
        self._own_key, self._own_value = (  # a mask would not hide a stray NaN
            large_empty(value, steps, batch, heads, paths, width).zero_() for _ in range(2)
        )
        self._mask = value.new_empty(0)

    def append(self, key: Tensor, value: Tensor, slot: Slot) -> None:
        """Each is [batch, path, head, width]."""
        self._own_key[slot.index] = key.transpose(1, 2).to(self._own_key.dtype)
        self._own_value[slot.index] = value.transpose(1, 2)
        self._mask = slot.mask

    def attend(self, query: Tensor) -> Tensor:
        """One query for each path, [batch, path, head, width], over the history and that path's own steps."""
        own = self._mask.shape[0]
        query = (query.transpose(1, 2) * query.shape[-1] ** -0.5).to(self._key.dtype).contiguous()
        own_scores = (self._own_key[:own] * query).sum(-1).movedim(0, -1).add_(self._mask)
        weights = torch.cat([query @ self._key, own_scores], -1).float().softmax(-1).to(query.dtype)
        shared, private = weights.split([self._key.shape[-1], own], -1)
        mixed: Tensor = shared @ self._value + weighted_sum(self._own_value[:own], private)
        return mixed.transpose(1, 2).flatten(2)


class Norm(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor) -> Tensor:
        return rms_norm(x, self.weight, EPSILON)


class Block(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.norm1 = Norm(shape.d_model)
        self.qkv = Linear(shape.d_model, 3 * shape.d_model)
        self.out = Linear(shape.d_model, shape.d_model)
        self.norm2 = Norm(shape.d_model)
        self.gate_up = Linear(shape.d_model, 2 * shape.ff_dim, bias=False)
        self.down = Linear(shape.ff_dim, shape.d_model, bias=False)

    def forward(self, x: Tensor, angles: Angles) -> Tensor:
        query, key, value = self.project(x, angles)
        return self.finish(x, causal_attention(query, key, value, self.training * self.shape.attn_dropout_p))

    def project(self, x: Tensor, angles: Angles) -> tuple[Tensor, Tensor, Tensor]:
        query, key, value = self.qkv(self.norm1(x)).unflatten(-1, (3, self.shape.n_heads, -1)).unbind(2)
        return rotate(query, angles), rotate(key, angles), value

    def finish(self, x: Tensor, attended: Tensor) -> Tensor:
        x = x + dropout(self.out(attended), self.training * self.shape.resid_dropout_p)
        return x + dropout(self.down(swiglu(self.gate_up(self.norm2(x)))), self.training * self.shape.ffn_dropout_p)


class Stack(nn.ModuleList):
    def __init__(self, shape: Shape, depth: int) -> None:
        super().__init__(Block(shape) for _ in range(depth))
        self.head_width = shape.d_model // shape.n_heads

    def __iter__(self) -> Iterator[Block]:
        return cast(Iterator[Block], super().__iter__())

    def forward(self, x: Tensor) -> Tensor:
        angles = rotary_angles(self.head_width, 0, x.shape[1], x.device)
        for block in self:
            x = block(x, angles)
        return x

    def last(self, x: Tensor) -> Tensor:
        """`forward` at the last position. The last block needs only the keys and values of the others."""
        angles = rotary_angles(self.head_width, 0, x.shape[1], x.device)
        for depth, block in enumerate(self, 1):
            if depth < len(self):
                x = block(x, angles)
            else:
                query, key, value = block.project(x, angles)
                x = block.finish(x[:, -1:], Memory(key, value, 1, 0).attend(query[:, -1:]))
        return x[:, -1]

    def follow(self, history: Tensor, paths: Tensor) -> Tensor:
        """`forward` on [batch, path, step, width], as if each path came after a copy of its history."""
        length, x = history.shape[1], paths.flatten(0, 1)
        before, after = (
            rotary_angles(self.head_width, *span, x.device) for span in ((0, length), (length, x.shape[1]))
        )
        for depth, block in enumerate(self, 1):
            query, key, value = block.project(history, before)
            x = block.finish(x, attention_after((key, value), *block.project(x, after)))
            if depth < len(self):
                history = block.finish(history, causal_attention(query, key, value))
        return x.view_as(paths)

    def read(self, x: Tensor, paths: int, steps: int) -> tuple[Tensor, list[Memory]]:
        """`forward` on a history, keeping what `step` needs to continue it along `paths` paths, `steps` times."""
        angles = rotary_angles(self.head_width, 0, x.shape[1], x.device)
        memories = []
        for block in self:
            query, key, value = block.project(x, angles)
            memories.append(Memory(key, value, paths, steps))
            x = block.finish(x, causal_attention(query, key, value))
        return x, memories

    def step(self, x: Tensor, angles: Angles, memories: list[Memory], slot: Slot) -> Tensor:
        """The next position of every path: x is [batch, path, width]."""
        for block, memory in zip(self, memories, strict=True):
            query, key, value = block.project(x, angles)
            memory.append(key, value, slot)
            x = block.finish(x, memory.attend(query))
        return x
