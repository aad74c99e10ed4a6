"""The mix of running text, and which window of which source a sample is.

An epoch has as many samples as all sources have windows, and each source fills its weight's share of them. A source
deals out all its windows before it repeats one, across epochs too, and every pass cuts them at other places.
"""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from stagetune.training.engine.buckets import Bucket
from stagetune.training.engine.randomness import Ids, derive_seed, shuffled
from stagetune.training.pipeline.job import Job
from stagetune.training.text.causal_lm.config import CausalLMConfig
from stagetune.training.text.causal_lm.data.shards import ShardReader, Stream, read_streams

_FILE = "mix.json"


class Portion(BaseModel):
    stream: Stream
    windows: int

    samples: int
    """In one epoch."""


class Mix(BaseModel):
    context: int
    training: list[Portion]
    validation: list[Portion]

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.model_validate_json((folder / _FILE).read_bytes())

    def shares(self) -> dict[str, float]:
        total = sum(portion.samples for portion in self.training)
        return {portion.stream.source: portion.samples / total for portion in self.training}

    def passes(self, epochs: float) -> dict[str, float]:
        return {portion.stream.source: epochs * portion.samples / portion.windows for portion in self.training}


def emphasis(sizes: Mapping[str, int], weights: Mapping[str, float] | None) -> dict[str, float]:
    """Each source's share: by weight, or by size where none of these sources has a weight."""
    given = {name: (weights or {}).get(name, 0.0) for name in sizes}
    amounts = given if any(given.values()) else sizes
    return {name: amount / sum(amounts.values()) for name, amount in amounts.items()}


def portions(streams: list[Stream], context: int, weights: Mapping[str, float] | None) -> list[Portion]:
    windows = {stream.source: math.ceil(stream.tokens / context) for stream in streams}
    shares = emphasis(windows, weights)
    epoch = sum(count for name, count in windows.items() if shares[name])
    samples = {name: max(1, round(share * epoch)) if share else 0 for name, share in shares.items()}
    return [Portion(stream=each, windows=windows[each.source], samples=samples[each.source]) for each in streams]


def build_windows(job: Job[CausalLMConfig]) -> None:
    data, tokens = job.config.data, job.inputs["tokens"]
    mix = Mix(
        context=data.context,
        training=portions(read_streams(tokens, "train"), data.context, data.weights),
        validation=portions(read_streams(tokens, "validation"), data.context, data.weights),
    )
    (job.output / _FILE).write_text(mix.model_dump_json(indent=1), encoding="utf-8")
    summary = f"{sum(portion.samples for portion in mix.training):,} windows of {data.context:,} tokens"
    shares = ", ".join(f"{name} {share:.0%}" for name, share in mix.shares().items())
    job.note(summary=f"{summary}: {shares}" if len(mix.training) > 1 else summary)


class Windows:
    """The samples of one split."""

    def __init__(self, folder: Path, split: list[Portion], context: int) -> None:
        self._portions = split
        self._readers = [ShardReader(folder, portion.stream) for portion in split]
        self._context = context
        self._ends = np.cumsum([portion.samples for portion in split])
        self.bucket = Bucket("windows", int(self._ends[-1]), context)

    def locate(self, ids: Ids, epoch: int) -> tuple[Ids, Ids]:
        """Each sample's source, and where in its stream the window starts."""
        sources = np.searchsorted(self._ends, ids, side="right")
        starts = np.empty_like(ids)
        for source in np.unique(sources):
            portion, rows = self._portions[source], np.flatnonzero(sources == source)
            dealt = (epoch + 1) * portion.samples + ids[rows] - self._ends[source]
            passes, positions = np.divmod(dealt, portion.windows)
            for number in np.unique(passes):
                seed, chosen = derive_seed(portion.stream.source, number), passes == number
                shift = seed % self._context if number else 0
                starts[rows[chosen]] = shuffled(positions[chosen], portion.windows, seed) * self._context + shift
        return sources, starts

    def read(self, ids: Ids, epoch: int = 0) -> NDArray[np.int64]:
        """A row of context + 1 tokens for each sample: the inputs and, one further on, the targets."""
        places = zip(*self.locate(ids, epoch), strict=True)
        return np.stack([self._readers[source].read(int(start), self._context + 1) for source, start in places])
