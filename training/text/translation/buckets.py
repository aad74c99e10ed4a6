"""The build-buckets stage, and reading what it wrote.

The buckets are ranges of length for each side, crossed, with the thin crossings merged. A shard is a NumPy array of
token ids with a row for each pair: its source, padded, and then its target, padded.
"""

import json
import tempfile
from collections.abc import Iterator
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from stagetune.training.base.errors import InputError
from stagetune.training.pipeline.job import Job
from stagetune.training.pipeline.scores import SplitName
from stagetune.training.text.fingerprints import inherit
from stagetune.training.text.leaks import Screen
from stagetune.training.text.translation.config import TranslationConfig
from stagetune.training.text.translation.data.corpus import Corpus, pair_marks
from stagetune.training.text.translation.text import Pair, split_sentences
from stagetune.training.text.translation.tokenizer import PAD, Tokenizers

Integers = NDArray[np.int64]

_SIDE_PADDING = 0.035  # what the ranges may waste; merging adds to it
_THIN = 64  # pairs; a smaller bucket would make a noisy training step of its own
SHARD_ROWS = 1 << 16
_SAMPLED_SOURCES = 100_000
_INDEX_FILE = "buckets.json"
_CHUNK = 10_000
_OPEN_SHARDS = 128  # each holds a file descriptor
_VALIDATION_PAIRS = 2000  # scored many times in a run


def cut(lengths: Integers, allowed: float = _SIDE_PADDING) -> Integers:
    """The upper ends of the fewest ranges that waste at most the `allowed` share, placed to waste the least."""
    values, counts = np.unique(lengths, return_counts=True)
    below = np.concatenate([[0], np.cumsum(counts)])
    # spans[i, j]: the tokens, padding included, of one range that holds values[i:j + 1]
    spans = np.where(np.tri(len(values), dtype=bool).T, (below[1:] - below[:-1, None]) * values, np.inf)
    best, starts = spans[0], []
    while best[-1] * (1 - allowed) > lengths.sum():
        candidates = best[:-1, None] + spans[1:]
        best = candidates.min(0)
        starts.append(candidates.argmin(0) + 1)
    ends = [len(values) - 1]
    for start in reversed(starts):
        ends.append(start[ends[-1]] - 1)
    return values[ends[::-1]]


def plan_shapes(lengths: Integers, thin: int = _THIN) -> Integers:
    """Each bucket's source and target length, given each pair's. Every pair fits one, and none stays empty."""
    ends = [cut(side) for side in lengths.T]
    rounded = np.stack([end[np.searchsorted(end, side)] for end, side in zip(ends, lengths.T, strict=True)], axis=1)
    shapes, sizes = np.unique(rounded, axis=0, return_counts=True)
    while len(sizes) > 1 and sizes.min() < thin:
        thinnest = int(sizes.argmin())
        merged = np.maximum(shapes, shapes[thinnest])
        tokens = sizes * shapes.sum(1)
        added = (sizes + sizes[thinnest]) * merged.sum(1) - tokens - tokens[thinnest]
        added[thinnest] = np.iinfo(added.dtype).max
        partner = int(added.argmin())
        shapes[partner], sizes[partner] = merged[partner], sizes[partner] + sizes[thinnest]
        shapes, sizes = np.delete(shapes, thinnest, axis=0), np.delete(sizes, thinnest)
    return shapes[np.unique(assign(lengths, shapes))]


def assign(lengths: Integers, shapes: Integers) -> Integers:
    """For each pair, the index of the smallest shape that holds it; failing that, of the largest."""
    distinct, inverse = np.unique(lengths, axis=0, return_inverse=True)
    tokens = shapes.sum(1)
    costs = np.where((distinct[:, None] <= shapes).all(-1), tokens, np.inf)
    homes: Integers = np.where(np.isfinite(costs.min(1)), costs.argmin(1), tokens.argmax())
    return homes[inverse.ravel()]


def _shard_path(folder: Path, split: str, bucket: str, number: int) -> Path:
    return folder / split / f"{bucket}-{number:04}.npy"


class Shards:
    def __init__(self, folder: Path) -> None:
        self.index: dict[str, Any] = json.loads((folder / _INDEX_FILE).read_bytes())
        self._folder = folder
        self._open = lru_cache(_OPEN_SHARDS)(partial(np.load, mmap_mode="r"))

    def rows(self, split: SplitName, bucket: str, ids: Integers) -> tuple[Integers, Integers]:
        """The sources and the targets."""
        source, target = self.index[split][bucket]["shape"]
        numbers, places = np.divmod(ids, self.index["shard_rows"])
        rows = np.empty((len(ids), source + target), np.int64)
        for number in np.unique(numbers):
            shard = self._open(_shard_path(self._folder, split, bucket, int(number)))
            rows[numbers == number] = shard[places[numbers == number]]
        return rows[:, :source], rows[:, source:]


class _Encoded:
    """A split's pairs within the length limit. Their ids wait in a file, so memory holds only the lengths."""

    def __init__(
        self, job: Job[TranslationConfig], pairs: Iterator[Pair], split: SplitName, scratch: IO[bytes]
    ) -> None:
        tokenizers = Tokenizers.load(job.inputs["finetune-tokenizer"])
        self.dtype = np.dtype("<u2" if max(tokenizers.sizes) <= 1 << 16 else "<u4")
        limit, total, lengths = job.config.data.max_length, 0, []
        expected = Corpus.load(job.inputs["cache-data"]).counts[split]
        while chunk := list(islice(pairs, _CHUNK)):
            job.progress(total, expected, split)
            total += len(chunk)
            kept = [side for pair in tokenizers.encode_pairs(chunk, limit) for side in pair]
            scratch.write(np.array([token for side in kept for token in side], self.dtype).tobytes())
            lengths.append(np.array(list(map(len, kept)), np.int64))
        self.lengths: Integers = np.concatenate(lengths).reshape(-1, 2)
        self.too_long = total - len(self.lengths)
        if self.too_long == total:
            raise InputError(
                f"all {total:,} {split} pairs are longer than {limit} tokens",
                place="data.max_length",
                fix="raise it, or cut the texts into sentences",
            )
        scratch.flush()
        self._tokens = np.memmap(scratch, self.dtype, "r")
        self._starts = self.lengths.cumsum().reshape(-1, 2) - self.lengths

    def padded(self, pairs: Integers, shape: Integers) -> NDArray[Any]:
        sides = []
        for side, width in enumerate(shape):
            real = np.arange(width) < self.lengths[pairs, side, None]
            positions = self._starts[pairs, side, None] + np.arange(width)
            sides.append(np.where(real, self._tokens[positions * real], PAD))
        return np.hstack(sides).astype(self.dtype)


def _write(folder: Path, split: SplitName, encoded: _Encoded, pairs: Integers, shapes: Integers) -> dict[str, Any]:
    (folder / split).mkdir()
    homes = assign(encoded.lengths[pairs], shapes)
    buckets = {}
    for home in np.unique(homes):
        members = pairs[homes == home]
        name, shape = "x".join(map(str, shapes[home])), encoded.lengths[members].max(0)
        for number, start in enumerate(range(0, len(members), SHARD_ROWS)):
            np.save(_shard_path(folder, split, name, number), encoded.padded(members[start:][:SHARD_ROWS], shape))
        buckets[name] = {"pairs": len(members), "shape": shape.tolist(), "tokens": int(encoded.lengths[members].sum())}
    return buckets


def _holds_single_sentences(corpus: Corpus) -> bool:
    """A model that has seen little else would drop or blend the sentences of a paragraph."""
    sample = islice(corpus.pairs("train"), _SAMPLED_SOURCES)
    return bool(np.mean([len(split_sentences(source)) == 1 for source, _ in sample]) >= 0.9)


def build_buckets(job: Job[TranslationConfig]) -> None:
    corpus = Corpus.load(job.inputs["cache-data"])
    job.cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=job.cache) as first, tempfile.TemporaryFile(dir=job.cache) as second:
        train = _Encoded(job, corpus.pairs("train"), "train", first)
        screen = Screen(job, corpus.folder, "validation", pair_marks)
        validation = _Encoded(job, screen.for_choosing(lambda: corpus.pairs("validation")), "validation", second)
        shapes = plan_shapes(train.lengths)
        buckets = _write(job.output, "train", train, np.arange(len(train.lengths)), shapes)
        count = len(validation.lengths)
        spread = np.unique(np.arange(_VALIDATION_PAIRS) * count // _VALIDATION_PAIRS)
        held_out = _write(job.output, "validation", validation, spread, shapes)
    limit = job.config.data.max_length
    index = {"languages": corpus.languages, "max_length": limit, "shard_rows": SHARD_ROWS}
    index["single_sentences"] = _holds_single_sentences(corpus)
    (job.output / _INDEX_FILE).write_text(json.dumps(index | {"train": buckets, "validation": held_out}, indent=1))

    inherit(job.output, corpus.folder, job.inputs.get("init"))

    slots = sum(bucket["pairs"] * sum(bucket["shape"]) for bucket in buckets.values())
    padding = 1 - int(train.lengths.sum()) / slots
    if train.too_long:
        job.warn(f"Training pairs left out for being over data.max_length ({limit} tokens): {train.too_long:,}.")
    job.note(
        pairs=len(train.lengths),
        too_long=train.too_long,
        buckets=len(buckets),
        padding=padding,
        summary=f"{len(train.lengths):,} pairs in {len(buckets)} buckets, {padding:.1%} padding",
    )
