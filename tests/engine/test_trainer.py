import threading
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from examples.regression.model import network, squared_errors
from stagetune.training.engine import checkpoint
from stagetune.training.engine.buckets import Bucket
from stagetune.training.engine.learner import Learner, Tuning
from stagetune.training.engine.objective import Draw, Loss, Objective
from stagetune.training.engine.world import World, resolve_precision
from tests.support.runs import Recorder, files_of, interrupted_at, run_inline, stage

TRAINING = "finetune-predictor"
INPUTS = torch.randn(7, 3, generator=torch.Generator().manual_seed(0))
WEIGHTS = torch.arange(1.0, 8.0)


class Uneven(Objective):
    """Samples of different weights, and a term that is not linear in a mean over the batch."""

    has_statistic = True
    evaluate = export = None

    def build_model(self):
        return nn.Linear(3, 2)

    def batch(self, draw):
        return INPUTS[draw.ids], WEIGHTS[draw.ids]

    def statistic(self, model, batch):
        return batch[1] @ model(batch[0]), float(batch[1].sum())

    def loss(self, model, batch):
        statistic, weight = self.statistic(model, batch)
        return Loss(batch[1] @ model(batch[0]).square().sum(1), weight, statistic=statistic)

    def statistic_loss(self, mean):
        return mean.exp().prod()


@pytest.mark.parametrize("micro_batch", [1, 3, 7])
@pytest.mark.parametrize("clip", [0, 0.1])
def test_accumulation_gives_the_gradient_of_the_plain_formula(micro_batch, clip):
    learner = Learner(Uneven(), World(), 0, Tuning(clip=clip))
    outputs, shares = learner.model(INPUTS), WEIGHTS / WEIGHTS.sum()
    loss = shares @ outputs.square().sum(1) + (shares @ outputs).exp().prod()
    loss.backward()
    norm = nn.utils.clip_grad_norm_(learner.model.parameters(), clip or 1e9)
    expected = [parameter.grad.clone() for parameter in learner.model.parameters()]

    result = learner.gradient(Draw(Bucket("all", 7, 1), np.arange(7), 0, 0), micro_batch)
    assert (result.metrics["loss"], result.metrics["grad_norm"]) == pytest.approx((loss.item(), norm.item()), rel=1e-5)
    torch.testing.assert_close([parameter.grad for parameter in learner.model.parameters()], expected)


def test_only_matrices_decay():
    groups = Learner(Uneven(), World(), 0, Tuning(weight_decay=0.3)).optimizer.param_groups
    assert [(group["params"][0].ndim, group["weight_decay"]) for group in groups] == [(2, 0.3), (1, 0)]


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
def test_every_precision_learns_and_resumes_exactly(toy, tmp_path, precision):
    settings = (f"precision={precision}", "predictor.steps=60", "runtime.checkpoint_every=7")
    twin = run_inline(toy, *settings, f"runtime.store={tmp_path / 'twin'}")
    interrupted_at(30, toy, *settings)
    resumed = run_inline(toy, *settings)
    assert stage(resumed, TRAINING).resumed_from_step == 28
    assert files_of(resumed, TRAINING) == files_of(twin, TRAINING)
    assert resumed.metrics["model"]["loss"] < 0.3


@pytest.mark.parametrize(("has_bf16", "expected"), [(True, "bf16"), (False, "fp32")])
def test_auto_precision_follows_the_cpu(monkeypatch, has_bf16, expected):
    monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: has_bf16)
    assert resolve_precision("auto", torch.device("cpu")) == expected


def test_early_stopping_exports_the_best_model_even_across_a_resume(toy):
    noisy = ("predictor.learning_rate=1", "predictor.schedule=constant", "predictor.steps=500")
    settings = (*noisy, "predictor.validate_every=2", "predictor.patience=4", "runtime.checkpoint_every=1")
    recorder = Recorder()
    run_inline(toy, *settings, f"runtime.store={toy.parent / 'twin'}", observers=[recorder])
    losses = {event["step"]: event["metrics"]["loss"] for event in recorder.of_kind("validation")[1:]}
    best = min(losses, key=losses.get)
    assert max(losses) == best + 8 < 500

    interrupted_at(best + 5, toy, *settings)
    result = run_inline(toy, *settings)
    model = network(16, 0)
    model.load_state_dict(load_file(Path(result.model, "model.safetensors")))
    rows = torch.from_numpy(np.load(Path(stage(result, "cache-data").path, "rows.npy")))[-200:-100]
    assert squared_errors(model, rows).mean().item() == pytest.approx(losses[best], rel=1e-5)
    assert "stopped early" in stage(result, TRAINING).summary


def test_training_goes_on_while_a_checkpoint_is_written(toy, monkeypatch):
    moved_on, save_file = threading.Event(), checkpoint.save_file

    def slow_save(*arguments):
        assert moved_on.wait(60)
        save_file(*arguments)

    monkeypatch.setattr(checkpoint, "save_file", slow_save)
    recorder = Recorder(lambda _, event: event.get("step") == 9 and moved_on.set())
    assert run_inline(toy, "runtime.checkpoint_every=5", "retention.best=0", observers=[recorder]).promoted
