"""What the trainer is handed, and the stages that hand it over."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from stagetune.training.engine.buckets import Bucket
from stagetune.training.engine.objective import Draw, Loss, Objective
from stagetune.training.engine.probe import probe
from stagetune.training.engine.randomness import Ids, derive_seed, uniform
from stagetune.training.engine.trainer import train
from stagetune.training.engine.world import World, to_device
from stagetune.training.pipeline.card import write_card
from stagetune.training.pipeline.job import Job
from stagetune.training.pipeline.scores import SplitName
from stagetune.training.text.fingerprints import inherit
from stagetune.training.text.translation.buckets import Shards
from stagetune.training.text.translation.config import PRESETS, PredictorSettings, TranslationConfig
from stagetune.training.text.translation.folder import RECIPE_NAME
from stagetune.training.text.translation.model import Memory, Seq2Seq
from stagetune.training.text.translation.tokenizer import BOS, PAD, Tokenizers, copy_tokenizers


@dataclass(frozen=True)
class Batch:
    source: Tensor
    target: Tensor

    own: Tensor | None = None
    """Where the decoder is fed its own guess at the previous token. None is full teacher forcing."""


def target_logits(model: Seq2Seq, batch: Batch) -> tuple[Tensor, Tensor]:
    """The logits at the real target tokens, and those tokens."""
    memory = model.encode(batch.source)
    previous = F.pad(batch.target[:, :-1], (1, 0), value=BOS)
    if batch.own is not None:
        previous = _with_own_guesses(model, memory, previous, batch.own)
    real = (batch.target != PAD).nonzero(as_tuple=True)  # a mask would wait for a GPU at each use
    return model.logits(model.decode(previous, memory)[0][real]), batch.target[real]


def _with_own_guesses(model: Seq2Seq, memory: Memory, previous: Tensor, own: Tensor) -> Tensor:
    """No gradient passes through a guess, so they are made first and the training pass stays whole."""
    previous, states = previous.clone(), None
    with torch.no_grad():
        for position in range(1, previous.shape[1]):
            features, states = model.decode(previous[:, position - 1 : position], memory, states)
            guesses = model.logits(features[:, 0]).argmax(-1)
            previous[:, position] = torch.where(own[:, position], guesses, previous[:, position])
    torch.clear_autocast_cache()  # it now holds copies of the weights that pass no gradient
    return previous


def token_sums(model: Seq2Seq, batch: Batch) -> dict[str, float]:
    """Without label smoothing, so that the loss is the log-likelihood."""
    logits, tokens = target_logits(model, batch)
    return {
        "loss": F.cross_entropy(logits, tokens, reduction="sum").item(),
        "accuracy": (logits.argmax(-1) == tokens).sum().item(),
        "weight": len(tokens),
    }


class TranslationObjective(Objective[Seq2Seq, Batch]):
    prefetches = uses_every_parameter = True

    def __init__(self, job: Job[TranslationConfig], world: World) -> None:
        self._settings = job.config.predictor
        self._start = job.start("init")
        self._tokenizers = job.inputs["finetune-tokenizer"]
        self._data = job.inputs["build-buckets"]
        self._shards = Shards(self._data)
        self._device = world.device
        self.buckets, self.held_out = self._buckets("train"), self._buckets("validation")

    def _buckets(self, split: SplitName) -> Sequence[Bucket]:
        return [Bucket(name, one["pairs"], sum(one["shape"])) for name, one in self._shards.index[split].items()]

    def _rows(self, split: SplitName, bucket: Bucket, ids: Ids) -> list[Tensor]:
        return [to_device(torch.from_numpy(side), self._device) for side in self._shards.rows(split, bucket.name, ids)]

    def build_model(self) -> Seq2Seq:
        settings, vocabulary = self._settings, Tokenizers.load(self._tokenizers).sizes
        if isinstance(self._start, Path):
            return Seq2Seq.load(self._start, vocabulary, settings.dropout)
        preset = PRESETS[self._start]
        return Seq2Seq(vocabulary, settings.width or preset.width, settings.layers or preset.layers, settings.dropout)

    def batch(self, draw: Draw) -> Batch:
        source, target = self._rows("train", draw.bucket, draw.ids)
        if self._settings.teacher_forcing == 1:
            return Batch(source, target)
        chances = uniform(derive_seed(draw.seed, "teacher forcing"), draw.ids, target.shape[1])
        own = chances < (1 - self._settings.teacher_forcing) * draw.progress
        return Batch(source, target, to_device(torch.from_numpy(own), self._device))

    def loss(self, model: Seq2Seq, batch: Batch) -> Loss:
        logits, tokens = target_logits(model, batch)
        total = F.cross_entropy(logits, tokens, reduction="sum", label_smoothing=self._settings.label_smoothing)
        return Loss(total, len(tokens), {"accuracy": (logits.detach().argmax(-1) == tokens).sum().float()})

    def evaluate(self, model: Seq2Seq, bucket: Bucket, ids: Ids) -> Mapping[str, float]:
        return token_sums(model, Batch(*self._rows("validation", bucket, ids)))

    def heaviest(self, bucket: Bucket, count: int) -> Ids:
        """The logits take the most memory, and only real target tokens have any."""
        _, targets = self._shards.rows("train", bucket.name, np.arange(min(bucket.size, 10_000)))
        return np.full(count, (targets != PAD).sum(1).argmax())

    def export(self, model: Seq2Seq, folder: Path) -> None:
        model.save(folder)
        copy_tokenizers(self._tokenizers, folder)
        inherit(folder, self._data)
        data = {key: self._shards.index[key] for key in ("languages", "max_length", "single_sentences")}
        write_card(folder, RECIPE_NAME, width=model.width, layers=model.layers, **data)


def objectives(job: Job[TranslationConfig], world: World) -> dict[str, tuple[TranslationObjective, PredictorSettings]]:
    return {"predictor": (TranslationObjective(job, world), job.config.predictor)}


def probe_batch_size(job: Job[TranslationConfig], world: World) -> None:
    probe(job, world, objectives(job, world))


def finetune_predictor(job: Job[TranslationConfig], world: World) -> None:
    train(job, world, TranslationObjective(job, world), job.config.predictor, "predictor")
