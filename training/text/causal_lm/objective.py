"""Next-token training on running text or on the answers of chats, and the two stages that run it."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from stagetune.training.config.schema import Training
from stagetune.training.engine.buckets import Bucket, Sampler, global_batch
from stagetune.training.engine.objective import Batch, Draw, Loss, Objective
from stagetune.training.engine.probe import probe
from stagetune.training.engine.randomness import Ids
from stagetune.training.engine.trainer import train
from stagetune.training.engine.world import World, to_device
from stagetune.training.pipeline.job import Job
from stagetune.training.text.causal_lm import tokenizer
from stagetune.training.text.causal_lm.chat.template import Template
from stagetune.training.text.causal_lm.config import CausalLMConfig
from stagetune.training.text.causal_lm.data.buckets import Mix, Portion, Windows
from stagetune.training.text.causal_lm.data.chat_samples import Samples
from stagetune.training.text.causal_lm.loss import NextTokenLoss
from stagetune.training.text.causal_lm.model import (
    LanguageModel,
    own_stops,
    recompute_activations,
    save_model,
    starting_model,
    use_fast_kernels,
)
from stagetune.training.text.causal_lm.preparation import card_fields
from stagetune.training.text.fingerprints import inherit

_VALIDATION_BATCHES = 8
_MANY_PASSES = 10
_FEW_STEPS = 20


class _Language(Objective[LanguageModel, Batch]):
    prefetches = True
    context: int

    def __init__(self, job: Job[CausalLMConfig], world: World) -> None:
        self._job = job
        self._device = world.device
        self._settings = job.config.predictor
        self._tokens = job.inputs["tokens"]
        self._encoder = tokenizer.Encoder(self._tokens / tokenizer.FOLDER, self._settings.trust_remote_code)

    def build_model(self) -> LanguageModel:
        settings, start = self._settings, self._job.start("init")
        changes = settings.architecture or {}
        model = starting_model(start, self._encoder, self.context, changes, settings.trust_remote_code)
        self._loss = NextTokenLoss(model)
        if self._device.type == "cpu":
            use_fast_kernels(model)
        if settings.gradient_checkpointing:
            recompute_activations(model)
        return model.train()

    def export(self, model: LanguageModel, folder: Path) -> None:
        keeps_rotary = not any("rope" in key for key in self._settings.architecture or ())
        origin = self._job.inputs.get("init") if keeps_rotary else None
        save_model(model, self._encoder, folder, origin, context=self.context, **card_fields(self._tokens))
        inherit(folder, self._tokens)


class NextToken(_Language[Tensor]):
    def __init__(self, job: Job[CausalLMConfig], world: World) -> None:
        super().__init__(job, world)
        self.mix = Mix.read(job.inputs["buckets"])
        self.context = self.mix.context
        self._training = Windows(self._tokens, self.mix.training, self.context)
        most = _VALIDATION_BATCHES * global_batch(self._settings, self._training.bucket)
        self._validation = Windows(self._tokens, _at_most(self.mix.validation, most), self.context)
        self.buckets, self.held_out = [self._training.bucket], [self._validation.bucket]

    def batch(self, draw: Draw) -> Tensor:
        return to_device(torch.from_numpy(self._training.read(draw.ids, draw.epoch)), self._device)

    def loss(self, model: LanguageModel, batch: Tensor) -> Loss:
        return Loss(self._loss.total(model, batch), len(batch) * self.context)

    def evaluate(self, model: LanguageModel, bucket: Bucket, ids: Ids) -> Mapping[str, float]:
        return _sums(self._loss.each(model, torch.from_numpy(self._validation.read(ids)).to(self._device)))


class Answers(_Language[tuple[Tensor, Tensor]]):
    """A batch is tokens, and which of them count. That mask stays on the CPU, so counting waits for no GPU.

    Validation counts the answers, whatever `data.loss` says.
    """

    def __init__(self, job: Job[CausalLMConfig], world: World) -> None:
        super().__init__(job, world)
        self._training = Samples(self._tokens, job.inputs["buckets"], "train")
        self._validation = Samples(self._tokens, job.inputs["buckets"], "validation")
        self.context = self._training.context
        self.buckets, self.held_out = self._training.buckets, self._validation.buckets

    def _read(self, samples: Samples, bucket: Bucket, ids: Ids, counted: str) -> tuple[Tensor, Tensor]:
        batch = samples.read(bucket, ids)
        wanted = batch.is_answer if counted == "answers" else batch.is_real & ~batch.is_masked
        return to_device(torch.from_numpy(batch.tokens), self._device), torch.from_numpy(wanted)

    def batch(self, draw: Draw) -> tuple[Tensor, Tensor]:
        return self._read(self._training, draw.bucket, draw.ids, self._job.config.data.loss)

    def loss(self, model: LanguageModel, batch: tuple[Tensor, Tensor]) -> Loss:
        tokens, wanted = batch
        return Loss(self._loss.total(model, tokens, wanted), int(wanted[:, 1:].sum()))

    def evaluate(self, model: LanguageModel, bucket: Bucket, ids: Ids) -> Mapping[str, float]:
        return _sums(self._loss.each(model, *self._read(self._validation, bucket, ids, "answers")))

    def export(self, model: LanguageModel, folder: Path) -> None:
        if (end := Template(self._encoder).end_of_turn) not in own_stops(model):  # so that other tools stop too
            model.generation_config.eos_token_id = [*own_stops(model), end]
        super().export(model, folder)


def _sums(losses: Tensor) -> dict[str, float]:
    return {"loss": losses.double().sum().item(), "weight": len(losses)}


def _at_most(split: list[Portion], samples: int) -> list[Portion]:
    """The same mix from fewer windows."""
    kept = np.clip(samples / sum(portion.samples for portion in split), 0, 1)
    return [portion.model_copy(update={"samples": math.ceil(portion.samples * kept)}) for portion in split]


def objectives(job: Job[CausalLMConfig], world: World) -> dict[str, tuple[NextToken | Answers, Training]]:
    objective = Answers(job, world) if card_fields(job.inputs["tokens"]) else NextToken(job, world)
    return {"predictor": (objective, job.config.predictor)}


def probe_batch_size(job: Job[CausalLMConfig], world: World) -> None:
    probe(job, world, objectives(job, world))


def finetune_predictor(job: Job[CausalLMConfig], world: World) -> None:
    objective, settings = objectives(job, world)["predictor"]
    sampler = Sampler(objective.buckets, settings, job.config.seed)
    if world.is_main and isinstance(objective, NextToken):
        _announce_passes(job, objective.mix, sampler.total_steps / sampler.steps_per_epoch)
    elif world.is_main and settings.steps is None and sampler.total_steps < _FEW_STEPS:
        job.warn(
            f"These chats make only {sampler.total_steps} steps, which teach little. "
            "Set predictor.batch_size=8, or raise predictor.epochs."
        )
    train(job, world, objective, settings, "predictor")


def _announce_passes(job: Job[CausalLMConfig], mix: Mix, epochs: float) -> None:
    passes = mix.passes(epochs)
    job.log("Passes over each source: " + ", ".join(f"{name} {count:.3g}" for name, count in passes.items()))
    tokens = {portion.stream.source: portion.stream.tokens for portion in mix.training}
    job.note(passes=passes, shares=mix.shares(), tokens_by_source=tokens)
    for name, count in passes.items():
        if count > _MANY_PASSES:
            job.warn(
                f"this run makes {count:,.0f} passes over the source '{name}', which the model may learn by heart; "
                "add text, train for fewer steps or lower its weight"
            )
