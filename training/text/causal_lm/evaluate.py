"""The validate stage: scores any model on the held-out text, with the model's own tokenizer and context.

The text is packed as in training and cut into windows that do not overlap, so every token is predicted once. It runs
in fp32 whatever the model was trained in, so that scores can be compared.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

from stagetune.training.engine.world import World
from stagetune.training.pipeline.card import read_card
from stagetune.training.pipeline.errors import StagetuneError
from stagetune.training.pipeline.job import Job
from stagetune.training.pipeline.scores import Scores
from stagetune.training.text.causal_lm.baseline import trigram_nats
from stagetune.training.text.causal_lm.config import CausalLMConfig
from stagetune.training.text.causal_lm.data.buckets import emphasis
from stagetune.training.text.causal_lm.data.corpus import Corpus
from stagetune.training.text.causal_lm.data.pieces import Piece, cut
from stagetune.training.text.causal_lm.generation import Sampling, complete
from stagetune.training.text.causal_lm.loss import NextTokenLoss
from stagetune.training.text.causal_lm.model import LanguageModel, load_model
from stagetune.training.text.causal_lm.scoring import Results, Sample, SourceResult, compare_columns
from stagetune.training.text.causal_lm.tokenizer import Encoder

_BATCH_TOKENS = 2048  # fixed, since another batch size would change a score's last digits
_BASELINE_CHARACTERS = 2_000_000
_PROMPTS, _PROMPT_LENGTH = 3, 48
_SAMPLING = Sampling(max_new_tokens=48)
_UNSCORED = -1


class Scorer:
    def __init__(self, model: LanguageModel, encoder: Encoder, context: int, world: World) -> None:
        self._loss = NextTokenLoss(model)
        self._model = model.to(world.device).eval()
        self._encoder = encoder
        self._context = context
        self._world = world
        self.unknown_tokens = 0

    def score(self, passages: Sequence[Piece], progress: Callable[[int, int], None]) -> tuple[list[float], list[int]]:
        """Each passage's nats and tokens. A document's end counts as a token; what marks its start is given."""
        tokens, owners = self._pack(passages)
        unknown = self._encoder.tokenizer.unk_token_id
        if unknown not in (None, self._encoder.end, self._encoder.boundary):
            self.unknown_tokens += int(np.count_nonzero(tokens == unknown))
        scored = owners[1:] != _UNSCORED
        losses, owners = self._losses(tokens, progress)[scored], owners[1:][scored]
        return np.bincount(owners, losses, len(passages)).tolist(), np.bincount(owners, None, len(passages)).tolist()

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
    def _losses(self, tokens: NDArray[np.int64], progress: Callable[[int, int], None]) -> NDArray[np.float64]:
        targets = len(tokens) - 1
        context = min(self._context, targets)
        padded = torch.from_numpy(np.pad(tokens, (0, -targets % context), constant_values=self._encoder.end))
        batches = padded.unfold(0, context + 1, context).split(max(1, _BATCH_TOKENS // context))
        return np.concatenate(self._world.map(self._batch_losses, batches, progress))[:targets]

    def _batch_losses(self, batch: torch.Tensor) -> NDArray[np.float64]:
        return self._loss.each(self._model, batch.to(self._world.device)).double().cpu().numpy()


def validate(job: Job[CausalLMConfig], world: World) -> None:
    config, corpus, folder = job.config, Corpus(job.inputs["text"]), job.inputs["model"]
    card = read_card(folder)
    assert card is not None
    encoder = Encoder(folder, config.predictor.trust_remote_code)
    model = load_model(folder, config.predictor.trust_remote_code)
    scorer = Scorer(model, encoder, card["context"], world)

    parts = corpus.parts("test") or corpus.parts("validation")
    shares = emphasis({part.source: part.characters for part in parts}, config.data.weights)
    training, results, openings = _baseline_text(corpus), Results(sources={}), []
    for part in parts:
        passages = list(corpus.passages(part, config.validation.characters))
        nats, tokens = scorer.score(passages, partial(job.progress, label=f"scoring {part.source}"))
        if not np.isfinite(nats).all():
            raise StagetuneError("the model's loss is not a number", fix="train again at a lower learning_rate")
        encoded = [passage.text.encode() for passage in passages]
        results.sources[part.source] = SourceResult(
            share=shares[part.source],
            size=list(map(len, encoded)),
            tokens=tokens,
            nats=nats,
            baseline_nats=trigram_nats(training, encoded).tolist(),
        )
        openings += _openings(passages, -(-_PROMPTS // len(parts)))
    if not world.is_main:
        return

    prompts = openings if config.validation.prompts is None else config.validation.prompts
    for done, prompt in enumerate(prompts, 1):
        results.samples.append(Sample(prompt=prompt, completion=complete(model, encoder, prompt, _SAMPLING)))
        job.progress(done, len(prompts), "sampling")
    results.write(job.output)
    metrics, versus = results.metrics(), compare_columns(results.column("nats"), results.column("baseline_nats"))
    split = "test" if parts[0].split == "test" else "validation"
    Scores(split=split, metrics=metrics, baseline=results.baseline(), versus_baseline=versus).write(job.output)
    if scorer.unknown_tokens:
        job.warn(
            f"the tokenizer turned held-out text into its unknown token {scorer.unknown_tokens:,} times, "
            "which makes bits per byte look better than it is"
        )
    job.note(summary=f"{metrics['bits_per_byte']:.3f} bits per byte, loss {metrics['loss']:.3f}")


def _baseline_text(corpus: Corpus) -> bytes:
    parts = corpus.parts("train")
    passages = (passage for part in parts for passage in corpus.passages(part, _BASELINE_CHARACTERS // len(parts)))
    return "".join(passage.text for passage in passages).encode()


def _openings(passages: Sequence[Piece], count: int) -> list[str]:
    chosen = passages[:: -(-len(passages) // count)]
    return [next(cut([passage.text.lstrip()], _PROMPT_LENGTH)).text for passage in chosen]
