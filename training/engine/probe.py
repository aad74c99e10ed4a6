"""Finds the largest micro-batch that fits, for each model and bucket, by taking real optimizer steps."""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from stagetune.training.base.errors import InputError, is_out_of_memory
from stagetune.training.config.schema import Training
from stagetune.training.engine.buckets import Bucket, global_batch
from stagetune.training.engine.checkpoint import learned_tensors
from stagetune.training.engine.learner import Learner, Tuning
from stagetune.training.engine.lora import lora_of
from stagetune.training.engine.memory import SAFETY, Gauge, gauge_for
from stagetune.training.engine.objective import Draw, Objective
from stagetune.training.engine.world import World
from stagetune.training.pipeline.job import Job
from stagetune.training.pipeline.stage import PROBE

_RESULT_FILE = "micro_batch.json"
_COPIES_WHILE_SAVING = 4  # the best weights, and a checkpoint's weights with two moments, all in CPU memory
_COPIES_WHILE_STEPPING = 3  # gradients and two moments


def probe(job: Job[Any], world: World, models: Mapping[str, tuple[Objective[Any, Any], Training]]) -> None:
    """The whole body of a probe stage. `models` is by config section."""
    gauge = gauge_for(world, job.config.runtime)
    own = {
        section: _Prober(job, world, gauge, section, objective, settings).sizes()
        for section, (objective, settings) in models.items()
    }
    ranks = world.gather(own)
    sizes = {section: {name: min(rank[section][name] for rank in ranks) for name in own[section]} for section in own}
    if world.is_main:
        (job.output / _RESULT_FILE).write_text(json.dumps(sizes, indent=1), encoding="utf-8")
        spans = {section: sorted({min(found.values()), max(found.values())}) for section, found in sizes.items()}
        listed = ", ".join(f"{section} {' to '.join(map(str, span))}" for section, span in spans.items())
        job.note(summary=f"micro-batch: {listed} ({world.device.type}, {world.precision})", micro_batch=sizes)


def micro_batch(job: Job[Any], section: str, bucket: Bucket) -> int:
    """For a stage with `probed=True`. A bucket that was not probed gets the smallest size found."""
    chosen = job.config.runtime.micro_batch
    sizes: dict[str, int] = (
        json.loads((job.inputs[PROBE] / _RESULT_FILE).read_bytes())[section] if chosen == "auto" else {"": chosen}
    )
    return max(1, sizes.get(bucket.name, min(sizes.values())) // job.micro_batch_shrink)


class _Prober:
    def __init__(
        self,
        job: Job[Any],
        world: World,
        gauge: Gauge,
        section: str,
        objective: Objective[Any, Any],
        settings: Training,
    ) -> None:
        self._job, self._world, self._gauge, self._section, self._objective = job, world, gauge, section, objective
        self._settings = settings
        # Each rank probes alone: one that ran out of memory in a collective call would leave the others hanging.
        self._learner = Learner(objective, World(world.device, world.precision), 0, Tuning(lora=lora_of(settings)))
        weights = sum(tensor.nbytes for tensor in learned_tensors(self._learner.model).values())
        on_cpu = world.device.type == "cpu"
        # DDP keeps one more copy of the gradients.
        self._limit = gauge.limit - weights * (_COPIES_WHILE_SAVING * on_cpu + (world.size > 1))
        self._resting = gauge.peak(lambda: None) + weights * _COPIES_WHILE_STEPPING
        if self._resting > self._limit:
            raise self._too_large("with its optimizer", self._resting)

    def sizes(self) -> dict[str, int]:
        buckets = [bucket for bucket in self._objective.buckets if bucket.size]
        sizes = {}
        for done, bucket in enumerate(buckets):
            self._job.progress(done, len(buckets), self._section)
            most = math.ceil(global_batch(self._settings, bucket) / self._world.size)
            sizes[bucket.name] = self._largest(bucket, most)
        return sizes

    def _largest(self, bucket: Bucket, most: int) -> int:
        """Grows the size, but never tries one that the last measurement says will not fit: on a CPU that would
        wake the OOM killer instead of raising an error."""
        first = self._peak(bucket, 1)
        if first is None or first > self._limit:
            raise self._too_large(f"for one sample of {bucket.length} tokens", first)
        budget = self._resting + SAFETY * (self._limit - self._resting)
        size, peak = 1, first
        while size < most:
            # Charging all use above the resting level to the samples overestimates a larger batch, which is safe.
            per_sample = max(peak - self._resting, 1) / size
            larger = min(most, 4 * size, int((budget - self._resting) / per_sample))
            if larger <= size or (larger < most and larger < 1.1 * size):
                break
            measured = self._peak(bucket, larger)
            if measured is None:
                return max(1, int(size * SAFETY))
            if measured > budget:
                break
            size, peak = larger, measured
        return size

    def _peak(self, bucket: Bucket, size: int) -> int | None:
        """None if the GPU ran out of memory. Any other error is an error."""
        ids = self._objective.heaviest(bucket, size)
        draw = Draw(bucket, np.arange(size) if ids is None else ids, seed=0, progress=1.0)
        try:
            return self._gauge.peak(lambda: self._learner.update(self._learner.gradient(draw, size), 1.0))
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            self._learner.model.zero_grad(set_to_none=True)
            self._job.log(f"{size} samples of {bucket.length} tokens ran the {self._section} out of memory.")
            return None
        finally:
            self._job.emit({"kind": "alive"})

    def _too_large(self, what: str, peak: int | None) -> InputError:
        needed = f"about {(peak + self._gauge.limit - self._limit) / 2**20:,.0f} MB" if peak else "more than there is"
        return InputError(
            f"the {self._section} needs {needed} {what}, and each process has {self._gauge.limit / 2**20:,.0f} MB",
            place="runtime.memory_limit",
            fix="raise the limit, or use fewer processes, shorter samples or a smaller model",
        )
