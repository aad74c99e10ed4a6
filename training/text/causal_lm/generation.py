"""Continuing prompts in batches. A prompt gets the same tokens whatever else is in its batch."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
import transformers

from stagetune.training.engine.quiet import quiet
from stagetune.training.text.causal_lm.config import Sampling
from stagetune.training.text.causal_lm.model import LanguageModel, longest_context, own_stops
from stagetune.training.text.causal_lm.tokenizer import Encoder
from stagetune.training.text.lengths import in_order

_BATCH_PROMPTS, _BATCH_TOKENS = 32, 8192

Batches = list[list[int]]


class Request(NamedTuple):
    tokens: list[int]
    max_new_tokens: int
    seed: int = 0

    end_of_turn: int | None = None
    """Stops it, as the end of a document does."""


class Written(NamedTuple):
    tokens: list[int]
    """Without the one that stopped it."""

    stopped: bool


def continuing(encoder: Encoder, prompt: str, max_new_tokens: int, seed: int = 0) -> Request:
    return Request(encoder.opening + encoder.encode([prompt])[0] or [encoder.boundary], max_new_tokens, seed)


@dataclass
class _Sequence:
    tokens: list[int]
    wanted: int
    stops: set[int]
    random: torch.Generator

    start: int = 0
    """Of what the model still sees."""

    stopped: bool = False

    @property
    def is_done(self) -> bool:
        return self.stopped or len(self.tokens) >= self.wanted


def _warpers(model: LanguageModel, sampling: Sampling) -> list[Any]:
    """In transformers' order. Those that have no option come from the model's generation config."""
    own: Any = model.generation_config
    steps: list[tuple[Any, float | None]] = [
        (transformers.TemperatureLogitsWarper, float(sampling.temperature)),
        (transformers.TopHLogitsWarper, own.top_h),
        (transformers.TopKLogitsWarper, sampling.top_k),
        (transformers.TopPLogitsWarper, sampling.top_p < 1 and sampling.top_p),
        (transformers.MinPLogitsWarper, own.min_p),
        (transformers.TypicalLogitsWarper, own.typical_p != 1 and own.typical_p),
        (transformers.EpsilonLogitsWarper, own.epsilon_cutoff),
        (transformers.EtaLogitsWarper, own.eta_cutoff),
    ]
    return [warper(value) for warper, value in steps if value]


class Writer:
    def __init__(self, model: LanguageModel, encoder: Encoder, sampling: Sampling) -> None:
        self._model, self._encoder = model, encoder
        self._limit = min(filter(None, [sampling.max_context, longest_context(model)]), default=None)
        self._warpers = [] if sampling.greedy or not sampling.temperature else _warpers(model, sampling)

    def stops(self, end_of_turn: int | None) -> set[int]:
        return {self._encoder.end, *own_stops(self._model), *([] if end_of_turn is None else [end_of_turn])}

    def write(self, requests: Sequence[Request], fitted: Callable[[Batches], Batches] = list) -> list[str]:
        """The text of each answer or continuation. In a stage, `fitted` is the job's."""
        batches = fitted(self.batches(requests))
        written = in_order(batches, (self.write_batch([requests[at] for at in batch]) for batch in batches))
        return list(map(self._text, requests, written))

    def _text(self, request: Request, written: Written) -> str:
        """A continuation is decoded with its prompt, since some tokenizers drop the space at the start of a text."""
        given = request.tokens if request.end_of_turn is None else []
        return self._encoder.decode(given + written.tokens)[len(self._encoder.decode(given)) :]

    def batches(self, requests: Sequence[Request]) -> Batches:
        """Their positions, by like length. A model that takes no positions would be misled by padding, so gets none."""
        can_pad = "position_ids" in inspect.signature(self._model.forward).parameters
        batches: Batches = []
        for at in sorted(range(len(requests)), key=lambda at: len(requests[at].tokens)):
            batch, length = [*(batches[-1] if batches else ()), at], len(requests[at].tokens)
            longest = length + max(requests[it].max_new_tokens for it in batch)
            fits = len(batch) <= min(_BATCH_PROMPTS, _BATCH_TOKENS // longest)
            if batches and fits and (can_pad or len(requests[batch[0]].tokens) == length):
                batches[-1] = batch
            else:
                batches.append([at])
        return batches

    def write_batch(self, requests: Sequence[Request]) -> list[Written]:
        sequences = [
            _Sequence(
                list(it.tokens),
                len(it.tokens) + it.max_new_tokens,
                self.stops(it.end_of_turn),
                torch.Generator().manual_seed(it.seed),
            )
            for it in requests
        ]
        while unfinished := [it for it in sequences if not it.is_done]:
            self._extend(unfinished)
        return [
            Written(it.tokens[len(asked.tokens) :], it.stopped) for asked, it in zip(requests, sequences, strict=True)
        ]

    def _extend(self, sequences: list[_Sequence]) -> None:
        """Until all are done, or one fills the context. That one then goes on from the last three quarters of it."""
        for sequence in sequences:
            if self._limit and len(sequence.tokens) - sequence.start >= self._limit:
                sequence.start = len(sequence.tokens) - self._limit * 3 // 4
        windows = [it.tokens[it.start :] for it in sequences]
        width, steps = max(map(len, windows)), max(it.wanted - len(it.tokens) for it in sequences)
        # A row is padded with a token that it has anyway, since a repetition penalty also counts the padding.
        padded = [it[:1] * (width - len(it)) + it for it in windows]
        seen = [[0] * (width - len(it)) + [1] * len(it) for it in windows]
        unused = list(range(self._encoder.size, self._model.get_input_embeddings().num_embeddings))  # stand for no text
        with quiet():
            self._model.generate(
                torch.tensor(padded, device=self._model.device),
                attention_mask=torch.tensor(seen, device=self._model.device),
                max_new_tokens=min(steps, self._limit - width) if self._limit else steps,
                eos_token_id=self._encoder.end,
                pad_token_id=self._encoder.end,
                suppress_tokens=unused or None,
                do_sample=False,
                num_beams=1,
                logits_processor=transformers.LogitsProcessorList([partial(self._choose, sequences)]),
            )

    def _choose(self, sequences: list[_Sequence], tokens: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        """Takes each sequence's next token with its own generator, where transformers would share one in a batch."""
        forced = torch.full_like(scores, -torch.inf)
        for row, (sequence, token) in enumerate(zip(sequences, scores.argmax(1).tolist(), strict=True)):
            if not sequence.is_done:
                token = self._drawn(tokens, scores[row : row + 1], sequence.random) if self._warpers else token
                sequence.stopped = token in sequence.stops
                sequence.tokens += [] if sequence.stopped else [token]
            forced[row, self._encoder.end if sequence.is_done else token] = 0
        return forced

    def _drawn(self, tokens: torch.Tensor, scores: torch.Tensor, random: torch.Generator) -> int:
        """On the CPU, so that a seed gives the same text on any device."""
        scores = scores.cpu()
        for warper in self._warpers:
            scores = warper(tokens, scores)
        return int(torch.multinomial(scores.softmax(1), 1, generator=random))
