"""What test_every_model.py has each rank do. One job serves every model, since starting one takes longest."""

import json
from importlib import import_module
from pathlib import Path

import numpy as np
import torch
from torch.distributed import distributed_c10d

from examples.regression.model import SquaredError
from stagetune.training.engine.learner import Learner, Tuning
from stagetune.training.engine.lora import lora_of
from stagetune.training.engine.objective import Draw, Loss
from stagetune.training.pipeline.launch import JobSpec
from stagetune.training.store.checkpoints import Checkpoints
from stagetune.training.store.store import Store
from tests.recipes.gradients import switch_off_dropout

SPLITS = [(7, 2), (5, 1), (2, 1)]
"""Samples and micro-batch. Three ranks then take 1, 1 and 2 micro-batches; 1, 2 and 2; and 0, 1 and 1."""

SCORING = ("calibrate", "validate")


class Branching(SquaredError):
    """A user's own: a term over the whole batch, and a layer that only the last rank's samples reach."""

    has_statistic = True

    def build_model(self):
        return torch.nn.ModuleDict({"all": super().build_model(), "rare": torch.nn.Linear(3, 1)})

    def batch(self, draw):
        return super().batch(draw), torch.from_numpy(draw.ids == 4)

    def statistic(self, model, batch):
        return model["all"](batch[0][:, :3]).sum(0), len(batch[0])

    def statistic_loss(self, mean):
        return mean.exp().sum()

    def loss(self, model, batch):
        rows, is_rare = batch
        statistic, weight = self.statistic(model, batch)
        rare = model["rare"](rows[is_rare, :3]).square().sum() if is_rare.any() else 0
        return Loss(super().loss(model["all"], rows).total + rare, weight, statistic=statistic)


def objectives(package, job, world):
    if package:
        return import_module(f"tests.{package}.case").CASE.objectives(job, world)
    return {kind.__name__: (kind(job, world), job.config.predictor) for kind in (SquaredError, Branching)}


def gradients(package, job, world, splits):
    """The loss and the gradient of a new learner's first step, as after a resume, and of its second."""
    found = {}
    torch.manual_seed(0)  # before any training, an objective may stand on fresh frozen weights
    for section, (objective, settings) in objectives(package, job, world).items():
        bucket = max(objective.buckets, key=lambda bucket: bucket.size)
        assert bucket.size >= 7
        for samples, micro_batch in splits:
            learner = Learner(objective, world, 0, Tuning(clip=0, lora=lora_of(settings)))
            for module in learner.model.modules():
                switch_off_dropout(module)
            for step in range(2):
                result = learner.gradient(Draw(bucket, np.arange(samples), seed=1, progress=0.9), micro_batch)
                flat = torch.cat([p.grad.flatten() for p in learner.model.parameters() if p.grad is not None])
                found[section, samples, micro_batch, step] = (result.metrics["loss"], flat)
    return found


def run_stage(spec, world, output, emit):
    output.mkdir(parents=True, exist_ok=True)
    spec.function()(spec.model_copy(update={"output": output}).job(emit), world)
    world.gather(None)


def train_and_resume(spec, world, folder, emit):
    """Takes both steps, and then the second again, from the checkpoint of the first."""
    spec.work += "0"
    spec.config["runtime"] |= {"micro_batch": 2, "checkpoint_every": 1}
    run_stage(spec, world, folder / spec.stage, emit)
    if world.is_main:
        checkpoints = Checkpoints(Store(spec.job(emit).config.runtime).storage, spec.work)
        checkpoints.delete(next(iter(checkpoints.listed())))
    events = []
    run_stage(spec, world, folder / "resumed" / spec.stage, events.append)
    assert {"kind": "resumed", "step": 1} in events


def every_model(job, world):
    distributed_c10d._object_to_tensor = distributed_c10d._tensor_to_object = None  # all that torch pickles goes here
    folder = Path(job.digests["folder"])
    for name, (package, specs) in json.loads((folder / "models.json").read_bytes()).items():
        job.log(name)
        for stage, spec in ((stage, JobSpec.model_validate(spec)) for stage, spec in specs.items()):
            if stage == "probe-batch-size":
                found = gradients(package, spec.job(job.emit), world, SPLITS)
                torch.save(found, folder / f"{name}-{world.rank}.pt")
            elif stage.startswith("finetune"):
                train_and_resume(spec, world, folder / name, job.emit)
            elif stage in SCORING:
                run_stage(spec, world, folder / name / stage, job.emit)
