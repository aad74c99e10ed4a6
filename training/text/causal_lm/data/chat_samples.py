"""Chats as rows of tokens on disk, and the buckets that group them by length."""

import json
from array import array
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from stagetune.training.base.errors import InputError
from stagetune.training.engine.buckets import Bucket
from stagetune.training.engine.randomness import Ids
from stagetune.training.pipeline.job import Job
from stagetune.training.pipeline.scores import SplitName
from stagetune.training.text.causal_lm.chat.template import Row
from stagetune.training.text.causal_lm.config import CausalLMConfig
from stagetune.training.text.causal_lm.data.buckets import emphasis
from stagetune.training.text.causal_lm.data.shards import ShardReader, Stream, read_streams, write_shards
from stagetune.training.text.lengths import bucket_edges

_INDEX = "chats.json"
_HELD_OUT = 500  # validation rows scored during training

Table = NDArray[np.int64]
"""A line for each row: its source's number, where it starts in that stream, and its length."""


def write_rows(folder: Path, stream: Stream, rows: Iterable[Row], vocabulary: int) -> None:
    """A stream holds four times each token, plus one inside an answer, or two inside a masked one."""
    lengths = array("q")

    def packed(row: Row) -> NDArray[np.int64]:
        lengths.append(len(row.tokens))
        return 4 * row.tokens + row.is_answer + 2 * row.is_masked

    write_shards(folder, stream, map(packed, rows), 4 * vocabulary)
    np.save(_lengths_file(folder, stream), lengths)


def _lengths_file(folder: Path, stream: Stream) -> Path:
    return folder / f"{stream.stem}-lengths.npy"


def _fitted(tokens: Path, stream: Stream, number: int, limit: int, counts: Counter[str]) -> Table:
    """One source's rows, cut to the limit, without those that keep no token of an answer."""
    lengths = np.load(_lengths_file(tokens, stream))
    starts, reader, kept = lengths.cumsum() - lengths, ShardReader(tokens, stream), np.ones(len(lengths), bool)
    for row in np.flatnonzero(lengths > limit):
        is_answer = reader.read(starts[row], lengths[row]) % 2
        ends = np.flatnonzero(np.diff(is_answer, append=0) < 0)
        counts["cut_answers"] += int((ends >= limit).sum())
        kept[row] = is_answer[:limit].any()
    counts["left_out"] += int((~kept).sum())
    counts["longest"] = max(counts["longest"], int(lengths.max()))
    return np.stack([np.full(len(lengths), number), starts, lengths.clip(max=limit)], 1)[kept]


def _mixed(tables: Mapping[str, Table], weights: Mapping[str, float] | None) -> dict[str, Table]:
    """Weights are met by repeating chats, so that an epoch drops none."""
    sizes = {name: len(table) for name, table in tables.items() if len(table)}
    shares = {name: share for name, share in emphasis(sizes, weights).items() if share}
    epoch = max(sizes[name] / share for name, share in shares.items())
    return {name: _spread(tables[name], round(epoch * share)) for name, share in shares.items()}


def _spread(table: Table, count: int) -> Table:
    return table[np.arange(count) * len(table) // count]


def _split(
    job: Job[CausalLMConfig], split: SplitName, counts: Counter[str]
) -> tuple[dict[str, Table], dict[str, Table]]:
    """Each source's rows, and those that it gives to an epoch."""
    data, tokens = job.config.data, job.inputs["tokens"]
    streams = enumerate(read_streams(tokens, split))
    tables = {it.source: _fitted(tokens, it, number, data.context + 1, counts) for number, it in streams}
    if not any(map(len, tables.values())):
        cause = f"no {split} chat reaches its answer within {data.context:,} tokens"
        raise InputError(cause, place="data.context", fix=f"raise it; the longest has {counts['longest']:,}")
    return tables, _mixed(tables, data.weights)


def build_buckets(job: Job[CausalLMConfig]) -> None:
    counts = Counter(cut_answers=0, left_out=0)
    sources, mix = _split(job, "train", counts)
    train, validation = (np.vstack(list(it.values())) for it in (mix, _split(job, "validation", Counter())[1]))
    edges = np.array(bucket_edges(train[:, 2].tolist()))
    index = {}
    for split, table in {"train": train, "validation": _spread(validation, min(len(validation), _HELD_OUT))}.items():
        table = table[np.argsort(-table[:, 2], kind="stable")]
        np.save(job.output / f"{split}.npy", table)
        sizes = Counter(edges[edges.searchsorted(table[:, 2]).clip(max=len(edges) - 1)].tolist())
        index[split] = [vars(Bucket(f"up to {edge} tokens", size, edge)) for edge, size in sizes.items()]
    (job.output / _INDEX).write_text(json.dumps({"context": job.config.data.context, **index}, indent=1))
    if counts["cut_answers"]:
        job.warn(
            f"Training answers cut short by data.context ({job.config.data.context:,} tokens): "
            f"{counts['cut_answers']:,}. They do not teach the model to stop. Chats left out for keeping no answer: "
            f"{counts['left_out']:,}. The longest chat has {counts['longest']:,} tokens."
        )
    padding = 1 - train[:, 2].sum() / sum(it["size"] * it["length"] for it in index["train"])
    job.note(
        summary=f"{len(train):,} chats in {len(edges)} buckets, at most {padding:.1%} padding",
        sources={name: {"chats": len(sources[name]), "an_epoch": len(table)} for name, table in mix.items()},
        **counts,
    )


@dataclass(frozen=True)
class Batch(Row):
    """Rows padded on the right, where a causal model cannot see it."""

    is_real: NDArray[np.bool_]


def padded(rows: list[Row]) -> Batch:
    lengths = np.array([len(row.tokens) for row in rows])
    is_real = np.arange(lengths.max()) < lengths[:, None]
    tokens, is_answer, is_masked = np.zeros(is_real.shape, np.int64), np.zeros_like(is_real), np.zeros_like(is_real)
    tokens[is_real] = np.concatenate([row.tokens for row in rows])
    is_answer[is_real] = np.concatenate([row.is_answer for row in rows])
    is_masked[is_real] = np.concatenate([row.is_masked for row in rows])
    return Batch(tokens, is_answer, is_masked, is_real)


class Samples:
    """One split. Within a bucket the longest rows come first."""

    def __init__(self, tokens: Path, buckets: Path, split: SplitName) -> None:
        index = json.loads((buckets / _INDEX).read_bytes())
        self.context: int = index["context"]
        self.buckets = [Bucket(**it) for it in index[split]]
        self._table = np.load(buckets / f"{split}.npy")
        self._readers = [ShardReader(tokens, stream) for stream in read_streams(tokens, split)]

    def read(self, bucket: Bucket, ids: Ids) -> Batch:
        offset = sum(longer.size for longer in self.buckets[: self.buckets.index(bucket)])
        stored = [self._readers[source].read(start, length) for source, start, length in self._table[offset + ids]]
        return padded([Row(it // 4, it % 4 == 1, it % 4 == 2) for it in stored])
