"""From the network's scores to entities and relations."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel
from torch import Tensor

from stagetune.training.pipeline.card import read_card
from stagetune.training.text.grapher.data.examples import Entity, Extraction, Relation, Span
from stagetune.training.text.grapher.data.schema import Schema
from stagetune.training.text.grapher.model.network import Graph

LOWEST_THRESHOLD = 0.05

Key = TypeVar("Key")


class Thresholds(BaseModel):
    entity: float = 0.5
    relation: float = 0.5

    @classmethod
    def read(cls, model: Path) -> "Thresholds":
        """Those that calibrate chose, or the defaults for a model that has not been through it."""
        return cls.model_validate((read_card(model) or {}).get("thresholds", {}))


@dataclass
class Candidates:
    """One sentence's scores by type, from `LOWEST_THRESHOLD` up."""

    spans: dict[Span, dict[str, float]] = field(default_factory=dict)
    pairs: dict[tuple[Span, Span], dict[str, float]] = field(default_factory=dict)

    def add(self, graph: Graph, row: int, entity_types: Sequence[str], relation_types: Sequence[str]) -> None:
        """Takes in the answer to one prompt."""
        spans = list(zip(graph.starts[row].tolist(), graph.ends[row].tolist(), strict=True))
        ends = zip(graph.heads[row].tolist(), graph.tails[row].tolist(), strict=True)
        pairs = [(spans[head], spans[tail]) for head, tail in ends]
        nodes = _scores(graph.node_keep[row], graph.node_types[row], graph.spans.kept_valid[row])
        edges = _scores(graph.edge_keep[row], graph.edge_types[row], graph.pairs.kept_valid[row])
        _record(self.spans, spans, nodes, entity_types)
        _record(self.pairs, pairs, edges, relation_types)


def _scores(keep: Tensor, types: Tensor, valid: Tensor) -> Tensor:
    """The geometric mean of two estimates of much the same probability."""
    return ((keep.sigmoid() * valid)[:, None] * types.sigmoid()).sqrt().cpu()


def _record(found: dict[Key, dict[str, float]], keys: Sequence[Key], scores: Tensor, names: Sequence[str]) -> None:
    likely = scores >= LOWEST_THRESHOLD
    for (item, slot), score in zip(likely.nonzero().tolist(), scores[likely].tolist(), strict=True):
        by_type = found.setdefault(keys[item], {})
        by_type[names[slot]] = max(score, by_type.get(names[slot], 0))


def _chosen(by_type: dict[str, float], threshold: float, several: bool) -> list[tuple[str, float]]:
    passing = sorted((item for item in by_type.items() if item[1] >= threshold), key=lambda item: (-item[1], item[0]))
    return passing if several else passing[:1]


def decode(candidates: Candidates, thresholds: Thresholds, schema: Schema) -> Extraction:
    """The likeliest spans claim their words first. A relation needs both its ends among the entities."""
    entities: dict[Entity, float] = {}
    by_span: dict[Span, Entity] = {}
    claimed: set[int] = set()
    for span, by_type in sorted(candidates.spans.items(), key=lambda item: (-max(item[1].values()), item[0])):
        if schema.overlapping or claimed.isdisjoint(range(*span)):
            for name, score in _chosen(by_type, thresholds.entity, schema.several_entity_types):
                entities[Entity(*span, name)] = score
                by_span.setdefault(span, Entity(*span, name))
                claimed.update(range(*span))
    relations = {
        Relation(by_span[head], by_span[tail], name): score
        for (head, tail), by_type in candidates.pairs.items()
        if head in by_span and tail in by_span
        for name, score in _chosen(by_type, thresholds.relation, schema.several_relation_types)
    }
    return Extraction(dict(sorted(entities.items())), dict(sorted(relations.items())))
