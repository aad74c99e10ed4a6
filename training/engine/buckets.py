"""Buckets of like-sized samples, and which samples each training step takes."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from stagetune.training.config.schema import Training
from stagetune.training.engine.randomness import Ids, derive_seed, shuffled


@dataclass(frozen=True)
class Bucket:
    name: str
    """Unique within its split. A held-out bucket takes the micro-batch of the training bucket with its name."""

    size: int
    """Its samples have the ids 0 to size - 1."""

    length: int
    """Tokens in a sample, padding included: what `batch_tokens` counts."""


def global_batch(settings: Training, bucket: Bucket) -> int:
    wanted = settings.batch_size or max(1, (settings.batch_tokens or 0) // bucket.length)
    return max(1, min(wanted, bucket.size))


class Sampler:
    """A step's samples are a pure function of the seed and the step, so resuming replays nothing.

    An epoch visits every sample once, in a new order. Each batch comes from one bucket. A bucket's remainder is
    spread over its batches, so none is dropped and no batch is much smaller than the others.
    """

    def __init__(self, buckets: Sequence[Bucket], settings: Training, seed: int) -> None:
        self._buckets = buckets
        self._seed = seed
        self._batches = [math.ceil(bucket.size / global_batch(settings, bucket)) for bucket in buckets]
        self._ends = np.cumsum(self._batches)
        self.steps_per_epoch = sum(self._batches)
        epochs = settings.epochs or 0
        self.total_steps = math.ceil(epochs * self.steps_per_epoch) if settings.steps is None else settings.steps

    def samples(self, step: int) -> tuple[Bucket, Ids]:
        """For a step counted from 0."""
        epoch, position = divmod(step, self.steps_per_epoch)
        order = derive_seed(self._seed, "batches", epoch)
        batch = int(shuffled(np.array([position]), self.steps_per_epoch, order)[0])
        index = int(np.searchsorted(self._ends, batch, side="right"))
        bucket, count = self._buckets[index], self._batches[index]
        batch -= int(self._ends[index]) - count
        positions = np.arange(batch * bucket.size // count, (batch + 1) * bucket.size // count)
        return bucket, shuffled(positions, bucket.size, derive_seed(self._seed, "samples", epoch, index))
