"""Gradients of every objective of a recipe, for several micro-batch sizes. Runs inline or as a torchrun entry."""

from copy import copy
from dataclasses import is_dataclass
from importlib import import_module
from pathlib import Path

import numpy as np
import torch

from stagetune.training.engine.buckets import global_batch
from stagetune.training.engine.learner import Learner, Tuning
from stagetune.training.engine.objective import Draw


def switch_off_dropout(owner):
    for name, value in vars(owner).items():
        if isinstance(value, float) and "drop" in f"{type(owner).__name__} {name}".lower():
            vars(owner)[name] = 0.0
        elif is_dataclass(value):  # a model's settings, perhaps a preset that others share
            vars(owner)[name] = copy(value)
            switch_off_dropout(vars(owner)[name])


def gradients(job, world):
    case = import_module(f"tests.{job.digests['recipe']}.case").CASE
    found = {}
    torch.manual_seed(0)  # before any training, an objective may stand on fresh frozen weights
    for section, (objective, settings) in case.objectives(job, world).items():
        learner = Learner(objective, world, 0, Tuning(clip=0))
        for module in learner.model.modules():
            switch_off_dropout(module)
        bucket = max(objective.buckets, key=lambda bucket: bucket.size)
        assert global_batch(settings, bucket) >= 5
        # Five samples split unevenly over two ranks; one sample leaves a rank with none.
        for samples, micro_batch in ((5, 5), (5, 2), (5, 1), (1, 1)):
            result = learner.gradient(Draw(bucket, np.arange(samples), seed=1, progress=0.9), micro_batch)
            flat = torch.cat([p.grad.flatten() for p in learner.model.parameters() if p.grad is not None])
            found[section, samples, micro_batch] = (result.metrics["loss"], flat)
    if world.is_main:
        torch.save(found, Path(job.digests["gradients"], f"{world.size}.pt"))
