"""The build-buckets stage: tokenizes the training and validation splits and groups them by length.

The test split stays out, so that changing it never retrains a model.
"""

from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from stagetune.training.engine.buckets import Bucket
from stagetune.training.engine.randomness import Ids
from stagetune.training.pipeline.job import Job
from stagetune.training.text.fingerprints import inherit
from stagetune.training.text.grapher.config import GrapherConfig
from stagetune.training.text.grapher.data.corpus import unseen_validation
from stagetune.training.text.grapher.data.examples import Example, read_examples
from stagetune.training.text.grapher.data.schema import Schema
from stagetune.training.text.grapher.tokenizer import Text, Vocabulary
from stagetune.training.text.lengths import bucket_edges

_INDEX_FILE = "buckets.json"
_HELD_OUT = 2000  # validation sentences scored during training
_CHUNK = 4096
_COLUMNS = pa.schema(
    {
        "length": pa.int32(),
        "tokens": pa.large_list(pa.int32()),
        "firsts": pa.large_list(pa.int32()),
        "shapes": pa.large_list(pa.int8()),
        "example": pa.large_string(),
    }
)


class Limits(BaseModel):
    max_length: int
    max_width: int
    max_types: int


class Index(BaseModel):
    limits: Limits
    train: list[Bucket]
    validation: list[Bucket]


@dataclass(frozen=True)
class Sample:
    text: Text

    example: Example
    """Whole, with the labels that are out of the model's reach."""


class Samples:
    """The stage's output. Within a bucket the longest samples come first."""

    def __init__(self, folder: Path) -> None:
        self.index = Index.model_validate_json((folder / _INDEX_FILE).read_bytes())
        self.schema = Schema.read(folder)
        self._tables = {split: pq.read_table(folder / f"{split}.parquet") for split in ("train", "validation")}

    def take(self, split: str, bucket: Bucket, ids: Ids) -> list[Sample]:
        buckets: list[Bucket] = getattr(self.index, split)
        offset = sum(longer.size for longer in buckets[: buckets.index(bucket)])
        rows = [self._tables[split].slice(offset + int(id_), 1).to_pylist()[0] for id_ in ids]
        return [Sample(Text(it["tokens"], it["firsts"], it["shapes"]), Example.from_line(it["example"])) for it in rows]


def count_unreachable(example: Example, length: int, width: int) -> Counter[str]:
    """What a model that reads `length` words, and spans of up to `width`, cannot find."""
    reachable = example.within(length, width)
    wide = sum(entity.end - entity.start > width for entity in example.entities)
    return Counter(
        truncated_sentences=int(len(example.words) > length),
        wide_entities=wide,
        truncated_entities=len(example.entities) - len(reachable.entities) - wide,
        lost_relations=len(example.relations) - len(reachable.relations),
    )


def describe_unreachable(counts: Counter[str], width: int) -> str:
    parts = {
        "wide_entities": f"entities wider than data.max_width ({width} words)",
        "truncated_sentences": "sentences cut short by data.max_length or the encoder's limit",
        "truncated_entities": "entities past the cut",
        "lost_relations": "relations of those entities",
    }
    return "; ".join(f"{label}: {counts[key]:,}" for key, label in parts.items() if counts[key])


def _tokenize(job: Job[GrapherConfig], split: str, vocabulary: Vocabulary, room: int) -> tuple[pa.Table, Counter[str]]:
    data = job.config.data
    examples = read_examples(job.inputs["cache-data"], split) if split == "train" else unseen_validation(job)
    unreachable: Counter[str] = Counter()
    chunks = []
    while chunk := list(islice(examples, _CHUNK)):
        rows = []
        for example in chunk:
            text = vocabulary.text(example.words[: data.max_length], room)
            unreachable.update(count_unreachable(example, len(text.firsts), data.max_width))
            rows.append({"length": len(text.tokens), **vars(text), "example": example.to_line()})
        chunks.append(pa.Table.from_pylist(rows, _COLUMNS))
    table = pa.concat_tables(chunks)
    if split == "validation" and len(table) > _HELD_OUT:
        table = table.take(np.arange(_HELD_OUT) * len(table) // _HELD_OUT)
    return table.sort_by([("length", "descending")]), unreachable


def build_buckets(job: Job[GrapherConfig]) -> None:
    data = job.config.data
    schema = Schema.read(job.inputs["cache-data"])
    vocabulary = Vocabulary.read(job.inputs["finetune-tokenizer"])
    room = vocabulary.room(schema.entity_types, schema.relation_types, data.max_types)
    prompt = vocabulary.positions - room
    lengths, unreachable = {}, {}
    for split in ("train", "validation"):
        table, unreachable[split] = _tokenize(job, split, vocabulary, room)
        pq.write_table(table, job.output / f"{split}.parquet")
        lengths[split] = table["length"].to_pylist()
    edges = bucket_edges(lengths["train"])

    def buckets(split: str) -> list[Bucket]:
        sizes = Counter(edges[min(bisect_left(edges, length), len(edges) - 1)] for length in lengths[split])
        return [Bucket(f"up to {edge} tokens", size, prompt + edge) for edge, size in sizes.items()]

    limits = Limits(max_length=data.max_length, max_width=data.max_width, max_types=data.max_types)
    index = Index(limits=limits, train=buckets("train"), validation=buckets("validation"))
    (job.output / _INDEX_FILE).write_text(index.model_dump_json(indent=1))
    schema.write(job.output)
    inherit(job.output, job.inputs["cache-data"], job.inputs.get("init"))
    if lost := describe_unreachable(unreachable["train"], data.max_width):
        job.warn(f"Left out of training: {lost}.")
    real = sum(lengths["train"]) + prompt * len(lengths["train"])
    padding = 1 - real / sum(bucket.size * bucket.length for bucket in index.train)
    job.note(
        summary=f"{len(edges)} buckets, at most {padding:.1%} padding, prompts of up to {prompt} tokens",
        unreachable=unreachable,
    )
