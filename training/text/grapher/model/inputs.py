"""Batches. What the network reads and the labels it is trained on are separate objects."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from stagetune.training.engine.world import to_device
from stagetune.training.text.grapher.data.examples import Entity, Example
from stagetune.training.text.grapher.tokenizer import Prompt, Text


@dataclass(frozen=True)
class Inputs:
    tokens: Tensor  # (batch, tokens)
    attention: Tensor
    firsts: Tensor  # (batch, words)
    shapes: Tensor
    lengths: Tensor  # (batch,), in words

    entity_names: Tensor
    relation_names: Tensor
    """(batch, types, tokens): weights that add each marker to the mean of its name. All zero for padding."""


@dataclass(frozen=True)
class Gold:
    """Spans are numbered `start * max_width + width - 1`, and padding is -1."""

    spans: Tensor  # (batch, entities)
    heads: Tensor  # (batch, relations)
    tails: Tensor

    entity_types: Tensor
    relation_types: Tensor
    """(batch, labels, types): one-hot over the prompt's types, and all zero for a type that the prompt leaves out."""


def _padded(rows: Sequence[Sequence[int]], device: torch.device, fill: int = 0) -> Tensor:
    table = np.full((len(rows), max(1, *map(len, rows))), fill, np.int64)
    for index, row in enumerate(rows):
        table[index, : len(row)] = row
    return to_device(torch.from_numpy(table), device)


def _name_weights(rows: Sequence[Sequence[range]], length: int, device: torch.device) -> Tensor:
    weights = np.zeros((len(rows), max(map(len, rows)), length), np.float32)
    for index, names in enumerate(rows):
        for slot, name in enumerate(names):
            weights[index, slot, name.start] = 1
            weights[index, slot, name.start + 1 : name.stop] = 1 / (len(name) - 1)
    return to_device(torch.from_numpy(weights), device)


def make_inputs(
    prompts: Sequence[Prompt], texts: Sequence[Text], closing: Sequence[int], device: torch.device
) -> Inputs:
    pairs = list(zip(prompts, texts, strict=True))
    tokens = _padded([[*prompt.tokens, *text.tokens, *closing] for prompt, text in pairs], device, fill=-1)
    return Inputs(
        tokens=tokens.clamp(min=0),
        attention=(tokens >= 0).long(),
        firsts=_padded([[len(prompt.tokens) + first for first in text.firsts] for prompt, text in pairs], device),
        shapes=_padded([text.shapes for text in texts], device),
        lengths=to_device(torch.tensor([len(text.firsts) for text in texts]), device),
        entity_names=_name_weights([prompt.entity_names for prompt in prompts], tokens.shape[1], device),
        relation_names=_name_weights([prompt.relation_names for prompt in prompts], tokens.shape[1], device),
    )


def make_gold(
    examples: Sequence[Example],
    entity_types: Sequence[Sequence[str]],
    relation_types: Sequence[Sequence[str]],
    max_width: int,
    device: torch.device,
) -> Gold:
    """The examples hold only labels within reach, and the types are those of each one's prompt."""

    def numbers(rows: Sequence[Sequence[Entity]]) -> Tensor:
        return _padded([[it.start * max_width + it.end - it.start - 1 for it in row] for row in rows], device, fill=-1)

    def one_hot(rows: Sequence[Sequence[str]], prompted: Sequence[Sequence[str]]) -> Tensor:
        pairs = zip(rows, prompted, strict=True)
        slots = _padded([[names.index(it) if it in names else -1 for it in row] for row, names in pairs], device, -1)
        return (slots[..., None] == torch.arange(max(map(len, prompted)), device=device)).float()

    return Gold(
        spans=numbers([example.entities for example in examples]),
        heads=numbers([[it.head for it in example.relations] for example in examples]),
        tails=numbers([[it.tail for it in example.relations] for example in examples]),
        entity_types=one_hot([[it.type for it in example.entities] for example in examples], entity_types),
        relation_types=one_hot([[it.type for it in example.relations] for example in examples], relation_types),
    )
