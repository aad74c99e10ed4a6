"""The validate stage: scores any model on the held-out text, with the model's own tokenizer and context.

Running text is packed as in training and cut into windows that do not overlap, so every token is predicted once.
It runs in fp32 whatever the model was trained in, so that scores can be compared.
"""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from stagetune.training.base.errors import StagetuneError
from stagetune.training.engine.world import World
from stagetune.training.pipeline.card import read_card
from stagetune.training.pipeline.job import Job
from stagetune.training.text.causal_lm.answering import AnswerScorer
from stagetune.training.text.causal_lm.chat.chat import Chat
from stagetune.training.text.causal_lm.config import CausalLMConfig, Sampling
from stagetune.training.text.causal_lm.data.buckets import emphasis
from stagetune.training.text.causal_lm.data.corpus import Corpus, Unseen
from stagetune.training.text.causal_lm.data.pieces import Piece, cut
from stagetune.training.text.causal_lm.generation import Writer, continuing
from stagetune.training.text.causal_lm.loss import NextTokenLoss
from stagetune.training.text.causal_lm.model import LanguageModel, load_model
from stagetune.training.text.causal_lm.scoring import (
    Results,
    Sample,
    Scored,
    SourceResult,
    compare_columns,
    trigram_nats,
)
from stagetune.training.text.causal_lm.tokenizer import Encoder

_BATCH_TOKENS = 2048  # fixed, since another batch size would change a score's last digits
_BASELINE_CHARACTERS = 2_000_000
_PROMPTS, _PROMPT_LENGTH = 3, 48
_CHATS = 5
_SAMPLE_TOKENS = 48
_UNSCORED = -1

T = TypeVar("T")


class Scorer:
    def __init__(self, model: LanguageModel, encoder: Encoder, context: int, world: World) -> None:
        self._loss = NextTokenLoss(model)
        self._model = model.to(world.device).eval()
        self._encoder = encoder
        self._context = context
        self._world = world

    def score(self, passages: Sequence[Piece], job: Job[Any], label: str) -> Scored:
        """A document's end counts as a token; what marks its start is given."""
        tokens, owners = self._pack(passages)
        scored = owners[1:] != _UNSCORED
        losses, owners = self._losses(tokens, job, label)[scored], owners[1:][scored]
        return Scored(
            texts=[passage.text for passage in passages],
            nats=np.bincount(owners, losses, len(passages)).tolist(),
            tokens=np.bincount(owners, None, len(passages)).tolist(),
        )

    def complete(self, prompts: Sequence[str], job: Job[Any]) -> list[str]:
        requests = [continuing(self._encoder, prompt, _SAMPLE_TOKENS) for prompt in prompts]
        return Writer(self._model, self._encoder, Sampling()).write(requests, job.fitted)

    def _pack(self, passages: Sequence[Piece]) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The tokens, and the passage that each belongs to."""
        encoder, ended = self._encoder, False
        tokens: list[int] = []
        owners: list[int] = []
        for number, (passage, encoded) in enumerate(zip(passages, encoder.encode_pieces(passages), strict=True)):
            given = len(encoder.opening) if passage.first else 0
            if passage.first and not ended and not given:
                encoded, given = [encoder.end, *encoded], 1
            tokens += encoded
            owners += [_UNSCORED] * given + [number] * (len(encoded) - given)
            ended = passage.last
        return np.array(tokens), np.array(owners)

    @torch.no_grad()
    def _losses(self, tokens: NDArray[np.int64], job: Job[Any], label: str) -> NDArray[np.float64]:
        targets = len(tokens) - 1
        context = min(self._context, targets)
        padded = torch.from_numpy(np.pad(tokens, (0, -targets % context), constant_values=self._encoder.end))
        batches = padded.unfold(0, context + 1, context).split(max(1, _BATCH_TOKENS // context))
        losses = self._world.map(self._batch_losses, job.fitted(batches), partial(job.progress, label=label))
        return np.concatenate(losses)[:targets]

    def _batch_losses(self, batch: torch.Tensor) -> NDArray[np.float64]:
        return self._loss.each(self._model, batch.to(self._world.device)).double().cpu().numpy()


def _scorer(job: Job[CausalLMConfig], world: World, encoder: Encoder, chats: bool) -> Scorer | AnswerScorer:
    folder, trust = job.inputs["model"], job.config.predictor.trust_remote_code
    card = read_card(folder)
    assert card is not None
    model = load_model(folder, trust)
    if chats:
        return AnswerScorer(model, encoder, card.get("system"), world)
    return Scorer(model, encoder, card["context"], world)


def rank(job: Job[CausalLMConfig], world: World) -> None:
    validate(job, world, use_test=False)


def validate(job: Job[CausalLMConfig], world: World, use_test: bool = True) -> None:
    settings, corpus = job.config.validation, Corpus(job.inputs["text"])
    unseen = Unseen(job, job.config.data.split.scored if use_test else "validation")
    parts = corpus.parts(unseen.screen.split)
    held_out = {part.source: kept for part in parts if (kept := unseen.for_scoring(part, settings.characters))}
    if not held_out:
        if world.is_main:
            unseen.screen.write()
        return

    encoder, unknown = Encoder(job.inputs["model"], job.config.predictor.trust_remote_code), 0
    scorer, results = _scorer(job, world, encoder, corpus.chats), Results(sources={}, chats=corpus.chats)
    shares = emphasis({it.source: it.characters for it in parts if it.source in held_out}, job.config.data.weights)
    sample = corpus.training_sample(_BASELINE_CHARACTERS)
    training = "".join(Chat.from_json(it).answer_text() if corpus.chats else it for it in sample).encode()
    for source, passages in held_out.items():
        texts, nats, tokens = scorer.score(passages, job, f"scoring {source}")
        if not np.isfinite(nats).all():
            raise StagetuneError("the model's loss is not a number", fix="train again at a lower learning_rate")
        encoded, lost = [text.encode() for text in texts], encoder.unknown_bytes(texts)
        unknown += int(lost.sum())
        results.sources[source] = SourceResult(
            share=shares[source],
            size=list(map(len, encoded)),
            tokens=(tokens + lost).tolist(),  # what the model cannot write, it has to guess a byte at a time
            nats=(nats + lost * np.log(256)).tolist(),
            baseline_nats=trigram_nats(training, encoded).tolist(),
        )
    if isinstance(scorer, AnswerScorer):
        counted = (passage for source, passages in held_out.items() if shares[source] for passage in passages)
        results.answers = scorer.answers(counted, settings.answers, job)
    if not world.is_main:
        return

    if settings.prompts is None and corpus.chats:
        results.samples = [Sample(**it.model_dump()) for it in _spaced(results.answers, _CHATS)]
    else:
        prompts = _openings(held_out.values()) if settings.prompts is None else settings.prompts
        completed = zip(prompts, scorer.complete(prompts, job), strict=True)
        results.samples = [Sample(prompt=prompt, completion=text) for prompt, text in completed]
    results.write(job.output)
    metrics = results.metrics()
    summary = f"{metrics['bits_per_byte']:.3f} bits per byte, loss {metrics['loss']:.3f}"
    exact = f", {metrics['exact_match']:.0%} of {len(results.answers):,} exact" if results.answers else ""
    unseen.screen.write(
        summary + " on the answers" * corpus.chats + exact,
        metrics,
        results.baseline(),
        compare_columns(results.column("nats"), results.column("baseline_nats"), corpus.chats),
    )
    if unknown:
        job.warn(f"The tokenizer has no token for {unknown:,} bytes of the held-out text. Each counts as 8 bits.")


def _spaced(items: Sequence[T], count: int) -> Sequence[T]:
    return items[:: max(1, -(-len(items) // count))]


def _openings(sources: Collection[list[Piece]]) -> list[str]:
    shown = (passage for passages in sources for passage in _spaced(passages, -(-_PROMPTS // len(sources))))
    return [next(cut([passage.text.lstrip()], _PROMPT_LENGTH)).text for passage in shown]
