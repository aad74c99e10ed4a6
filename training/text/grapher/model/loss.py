"""The five terms of the loss, each summed over the batch."""

import torch
from torch import Tensor
from torch.nn import functional

from stagetune.training.text.grapher.model.inputs import Gold, Inputs
from stagetune.training.text.grapher.model.layers import take
from stagetune.training.text.grapher.model.network import Graph, matches


def _cross_entropy(logits: Tensor, targets: Tensor, valid: Tensor) -> Tensor:
    losses = functional.binary_cross_entropy_with_logits(logits, targets.float(), reduction="none")
    return torch.where(valid, losses, 0).sum()


def loss_terms(graph: Graph, inputs: Inputs, gold: Gold) -> dict[str, Tensor]:
    """The filters and the keep score learn from every gold item, the type scores from the types in the prompt."""
    spans, pairs = graph.spans, graph.pairs
    assert spans.gold is not None and pairs.gold is not None, "the graph must be built with the gold items"
    entities = matches(spans.kept, gold.spans)
    relations = take(matches(spans.kept, gold.heads), graph.heads) * take(matches(spans.kept, gold.tails), graph.tails)
    entity_slots = spans.kept_valid[..., None] & inputs.entity_names.any(-1)[:, None]
    relation_slots = pairs.kept_valid[..., None] & inputs.relation_names.any(-1)[:, None]
    return {
        "span_filter": _cross_entropy(spans.logits, spans.gold, spans.valid),
        "pair_filter": _cross_entropy(pairs.logits, pairs.gold, pairs.valid),
        "entity_type": _cross_entropy(graph.node_types, entities @ gold.entity_types > 0, entity_slots),
        "relation_type": _cross_entropy(graph.edge_types, relations @ gold.relation_types > 0, relation_slots),
        "keep": _cross_entropy(graph.node_keep, entities.any(-1), spans.kept_valid)
        + _cross_entropy(graph.edge_keep, relations.any(-1), pairs.kept_valid),
    }
