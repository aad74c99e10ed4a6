"""An LSTM encoder, bidirectional at the bottom, and an LSTM decoder with Luong attention.

Sequences are padded on the right, and no real position's result depends on padding. Each decoder layer attends after
its LSTM, so the layer above knows what was attended to earlier. That does the job of Luong's input feeding, yet
leaves every LSTM free to take a whole sequence in one call.
"""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.nn import functional as F

from stagetune.training.base.errors import InputError
from stagetune.training.text.translation.folder import WEIGHTS_FILE, check_model_folder
from stagetune.training.text.translation.tokenizer import PAD

State = tuple[Tensor, Tensor]
"""One LSTM's hidden and cell state, each [1, batch, width]."""


@dataclass(frozen=True)
class Memory:
    """The encoded source."""

    states: Tensor  # [batch, length, width]
    real: Tensor  # [batch, length], False at padding

    def __getitem__(self, rows: Tensor) -> "Memory":
        return Memory(self.states[rows], self.real[rows])


class Recurrent(nn.Module):
    """An LSTM with a normalised output, which lets it train at a high rate."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.lstm = nn.LSTM(inputs, outputs, batch_first=True)
        self.norm = nn.LayerNorm(outputs)

    def forward(self, inputs: Tensor, state: State | None = None) -> tuple[Tensor, State]:
        # Most CPUs have no fused LSTM in half precision. cuDNN's takes fp16 even under bf16, where no loss is scaled.
        with torch.autocast(inputs.device.type, enabled=False):
            outputs, after = self.lstm(inputs.to(self.norm.weight.dtype), state)
        return self.norm(outputs), after


class Encoder(nn.Module):
    def __init__(self, width: int, layers: int, dropout: float) -> None:
        super().__init__()
        self.rightwards = Recurrent(width, width // 2)
        self.leftwards = Recurrent(width, width // 2)
        self.upper = nn.ModuleList(Recurrent(width, width) for _ in range(layers - 1))
        self.norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, embedded: Tensor, real: Tensor) -> Memory:
        # Mirroring each sentence within its own length keeps padding last. Packed sequences would too, but they
        # bypass the CPU's fused LSTM.
        positions = torch.arange(real.shape[1], device=real.device)
        mirror = torch.where(real, real.sum(1, keepdim=True) - 1 - positions, positions)[..., None]
        leftwards = self.leftwards(embedded.take_along_dim(mirror, 1))[0].take_along_dim(mirror, 1)
        states = embedded + self.dropout(torch.cat([self.rightwards(embedded)[0], leftwards], -1))
        for layer in self.upper:
            states = states + self.dropout(layer(states)[0])
        return Memory(self.norm(states), real)


class DecoderLayer(nn.Module):
    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.recurrent = Recurrent(width, width)
        self.query = nn.Linear(width, width, bias=False)
        self.combine = nn.Linear(2 * width, width)
        self.norm = nn.LayerNorm(width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, inputs: Tensor, memory: Memory, state: State | None) -> tuple[Tensor, State]:
        outputs, after = self.recurrent(inputs, state)
        hidden = inputs + self.dropout(outputs)
        batch, _, width = memory.states.shape
        queries = self.query(hidden).reshape(batch, -1, width)  # a sentence's beams share its memory
        scores = queries @ memory.states.mT / math.sqrt(width)
        context = scores.masked_fill(~memory.real[:, None], -math.inf).softmax(-1) @ memory.states
        attended = torch.tanh(self.combine(torch.cat([context.view_as(hidden), hidden], -1)))
        return self.dropout(self.norm(attended)), after


class Seq2Seq(nn.Module):
    def __init__(self, vocabulary: tuple[int, int], width: int, layers: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.width, self.layers = width, layers
        self.source_embedding, self.target_embedding = (nn.Embedding(size, width) for size in vocabulary)
        for embedding in (self.source_embedding, self.target_embedding):
            nn.init.normal_(embedding.weight, std=width**-0.5)
        self.encoder = Encoder(width, layers, dropout)
        self.decoder = nn.ModuleList(DecoderLayer(width, dropout) for _ in range(layers))
        self.output_bias = nn.Parameter(torch.zeros(vocabulary[1]))
        self.dropout = nn.Dropout(dropout)

    def encode(self, source: Tensor) -> Memory:
        memory: Memory = self.encoder(self._embed(self.source_embedding, source), source != PAD)
        return memory

    def decode(self, previous: Tensor, memory: Memory, states: list[State] | None = None) -> tuple[Tensor, list[State]]:
        """The features that predict the token after each of `previous`, and the states to go on from."""
        stream = outputs = self._embed(self.target_embedding, previous)
        after = []
        for index, layer in enumerate(self.decoder):
            outputs, state = layer(stream, memory, states[index] if states else None)
            stream = stream + outputs
            after.append(state)
        return outputs, after

    def logits(self, features: Tensor) -> Tensor:
        return F.linear(features, self.target_embedding.weight, self.output_bias).float()

    def _embed(self, embedding: nn.Embedding, tokens: Tensor) -> Tensor:
        embedded: Tensor = self.dropout(embedding(tokens) * math.sqrt(self.width))
        return embedded

    def save(self, folder: Path) -> None:
        weights = {name: tensor.detach().cpu().clone() for name, tensor in self.state_dict().items()}
        save_file(weights, folder / WEIGHTS_FILE)

    @classmethod
    def load(cls, folder: Path, vocabulary: tuple[int, int], dropout: float = 0.0) -> Self:
        card = check_model_folder(folder)
        model = cls(vocabulary, card["width"], card["layers"], dropout)
        try:
            model.load_state_dict(load_file(folder / WEIGHTS_FILE))
        except (SafetensorError, RuntimeError) as error:
            raise InputError(
                "the weights are damaged, or do not fit the tokenizers beside them",
                place=str(folder / WEIGHTS_FILE),
                fix="export the model again",
            ) from error
        return model
