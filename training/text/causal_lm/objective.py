"""Next-token training, and the two stages that run it."""

import math
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from stagetune.training.engine.buckets import Bucket, Sampler, global_batch
from stagetune.training.engine.objective import Draw, Loss, Objective
from stagetune.training.engine.probe import probe
from stagetune.training.engine.randomness import Ids
from stagetune.training.engine.trainer import train
from stagetune.training.engine.world import World
from stagetune.training.pipeline.config.schema import Training
from stagetune.training.pipeline.job import Job
from stagetune.training.text.causal_lm import tokenizer
from stagetune.training.text.causal_lm.config import CausalLMConfig
from stagetune.training.text.causal_lm.data.buckets import Mix, Portion, Windows
from stagetune.training.text.causal_lm.kernels import use_fast_kernels
from stagetune.training.text.causal_lm.loss import NextTokenLoss
from stagetune.training.text.causal_lm.model import LanguageModel, recompute_activations, save_model, starting_model

_VALIDATION_BATCHES = 8
_MANY_PASSES = 10


class NextToken(Objective[LanguageModel, Tensor]):
    def __init__(self, job: Job[CausalLMConfig], world: World) -> None:
        tokens = job.inputs["tokens"]
        self._job = job
        self._device = world.device
        self._settings = job.config.predictor
        self._encoder = tokenizer.Encoder(tokens / tokenizer.FOLDER, self._settings.trust_remote_code)
        self.mix = Mix.read(job.inputs["buckets"])
        self._training = Windows(tokens, self.mix.training, self.mix.context)
        most = _VALIDATION_BATCHES * global_batch(self._settings, self._training.bucket)
        self._validation = Windows(tokens, _at_most(self.mix.validation, most), self.mix.context)
        self.buckets, self.held_out = [self._training.bucket], [self._validation.bucket]

    def build_model(self) -> LanguageModel:
        settings, start = self._settings, self._job.start("init")
        changes = settings.architecture or {}
        model = starting_model(start, self._encoder, self.mix.context, changes, settings.trust_remote_code)
        self._loss = NextTokenLoss(model)
        if self._device.type == "cpu":
            use_fast_kernels(model)
        if settings.gradient_checkpointing:
            recompute_activations(model)
        return model.train()

    def batch(self, draw: Draw) -> Tensor:
        return torch.from_numpy(self._training.read(draw.ids, draw.epoch)).to(self._device)

    def loss(self, model: LanguageModel, batch: Tensor) -> Loss:
        return Loss(self._loss.total(model, batch), len(batch) * self.mix.context)

    def evaluate(self, model: LanguageModel, bucket: Bucket, ids: Ids) -> Mapping[str, float]:
        losses = self._loss.each(model, torch.from_numpy(self._validation.read(ids)).to(self._device))
        return {"loss": losses.double().sum().item(), "weight": len(losses)}

    def export(self, model: LanguageModel, folder: Path) -> None:
        save_model(model, self._encoder, self.mix.context, folder)


def _at_most(split: list[Portion], samples: int) -> list[Portion]:
    """The same mix from fewer windows."""
    kept = np.clip(samples / sum(portion.samples for portion in split), 0, 1)
    return [portion.model_copy(update={"samples": math.ceil(portion.samples * kept)}) for portion in split]


def objectives(job: Job[CausalLMConfig], world: World) -> dict[str, tuple[NextToken, Training]]:
    return {"predictor": (NextToken(job, world), job.config.predictor)}


def probe_batch_size(job: Job[CausalLMConfig], world: World) -> None:
    probe(job, world, objectives(job, world))


def finetune_predictor(job: Job[CausalLMConfig], world: World) -> None:
    objective, settings = NextToken(job, world), job.config.predictor
    if world.is_main:
        sampler = Sampler(objective.buckets, settings, job.config.seed)
        _announce_passes(job, objective.mix, sampler.total_steps / sampler.steps_per_epoch)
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
