"""Scores the held-out samples, shared between the ranks."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from stagetune.training.base.errors import InputError
from stagetune.training.engine.buckets import Bucket
from stagetune.training.engine.memory import make_room
from stagetune.training.engine.objective import Objective
from stagetune.training.engine.world import World
from stagetune.training.pipeline.job import Job


@torch.no_grad()
def evaluate(
    job: Job[Any], world: World, objective: Objective[Any, Any], model: nn.Module, micro_batch: Callable[[Bucket], int]
) -> dict[str, float]:
    """The same metrics on every rank."""
    if not any(bucket.size for bucket in objective.held_out):
        raise InputError("the validation split is empty", place="data.split", fix="give it a larger share")
    model.eval()
    own: dict[str, float] = defaultdict(float)
    for bucket in objective.held_out:
        ids, size = np.arange(bucket.size)[world.share(bucket.size)], micro_batch(bucket)
        for start in range(0, len(ids), size):
            make_room(world)
            with world.autocast():
                for name, value in objective.evaluate(model, bucket, ids[start : start + size]).items():
                    own[name] += float(value)
            job.emit({"kind": "alive"})
    sums: dict[str, float] = defaultdict(float)
    for part in world.gather(own):
        for name, value in part.items():
            sums[name] += value
    return objective.summarise(dict(sums))
