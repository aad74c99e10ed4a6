"""The network: words, then spans, then pairs, then a graph of the best of both.

A sentence's result never depends on its batch: K is its own, and padding is masked throughout.
"""

from dataclasses import dataclass
from typing import Any

import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.nn import functional

from stagetune.training.text.grapher.model.inputs import Gold, Inputs
from stagetune.training.text.grapher.words import SHAPES

_WIDTHS = 12  # wider spans share the last embedding, so max_width can change without changing the weights
_GAPS = (0, 1, 2, 3, 4, 6, 9, 14, 22, 35)  # the lower ends of the ranges of words between two spans
_DISTANCES = 2 * (len(_GAPS) + 1)  # those, or overlapping, in either order
_TYPE_BIAS = -3.0


def take(table: Tensor, index: Tensor) -> Tensor:
    """table[b, index[b, k]] for a (batch, rows, width) table."""
    return table.gather(1, index[..., None].expand(-1, -1, table.shape[-1]))


def mlp(inputs: int, width: int, dropout: float) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, width), nn.GELU(), nn.Dropout(dropout), nn.Linear(width, width))


def rare_event(width: int, bias: float) -> nn.Linear:
    """A score that starts low, so that the first steps are not spent learning that most candidates are wrong."""
    layer = nn.Linear(width, 1)
    nn.init.constant_(layer.bias, bias)
    return layer


class BiLstm(nn.Module):
    """Reverses each sentence in place of packing it: padding is never read, and the CPU's fused kernel applies."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.rightward = nn.LSTM(width, width // 2, batch_first=True)
        self.leftward = nn.LSTM(width, width // 2, batch_first=True)

    def forward(self, words: Tensor, lengths: Tensor) -> Tensor:
        mirror = (lengths[:, None] - 1 - torch.arange(words.shape[1], device=words.device)) % words.shape[1]
        with torch.autocast(words.device.type, enabled=False):  # many CPUs have no half-precision LSTM
            words = words.float()
            return torch.cat([self.rightward(words)[0], take(self.leftward(take(words, mirror))[0], mirror)], -1)


class GraphBlock(nn.Module):
    """A transformer layer without positions, since in training the order of the candidates gives the gold ones away."""

    def __init__(self, width: int, heads: int, ffn_mul: int, dropout: float) -> None:
        super().__init__()
        self.heads = heads
        self.attention_in = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.attention_out = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, ffn_mul * width), nn.GELU(), nn.Linear(ffn_mul * width, width)
        )
        self.dropout = nn.Dropout(dropout)

    def forward(self, items: Tensor, valid: Tensor) -> Tensor:
        query, key, value = self.attention_in(items).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(query, key, value, attn_mask=valid[:, None, None])
        items = items + self.dropout(self.attention_out(attended.transpose(1, 2).flatten(2)))
        return items + self.dropout(self.feed_forward(items))  # type: ignore[no-any-return]


class Architecture(BaseModel):
    """What the weights' shapes depend on. Continuing from a saved model keeps it."""

    hidden_size: int
    graph_layers: int
    graph_heads: int
    ffn_mul: int


class Search(BaseModel):
    """How many candidates are weighed."""

    max_width: int
    max_top_k: int
    add_top_k: int


@dataclass(frozen=True)
class Filtered:
    """Every candidate's score, and the ones that go on."""

    logits: Tensor  # (batch, candidates)
    valid: Tensor
    gold: Tensor | None
    kept: Tensor  # (batch, K): indices of candidates
    kept_valid: Tensor


@dataclass(frozen=True)
class Graph:
    spans: Filtered
    pairs: Filtered
    starts: Tensor  # (batch, nodes), in words
    ends: Tensor  # exclusive
    heads: Tensor  # (batch, edges): indices of nodes
    tails: Tensor
    node_keep: Tensor
    edge_keep: Tensor
    node_types: Tensor  # (batch, nodes, types)
    edge_types: Tensor


def _filter(logits: Tensor, valid: Tensor, gold: Tensor | None, count: Tensor) -> Filtered:
    rank = logits.detach().masked_fill(~valid, -torch.inf)
    if gold is not None:
        gold = gold & valid
        rank = rank.masked_fill(gold, torch.inf)
        count = torch.maximum(count, gold.sum(1))
    count = torch.minimum(count, valid.sum(1))
    kept = rank.topk(int(count.max())).indices
    return Filtered(logits, valid, gold, kept, torch.arange(kept.shape[1], device=kept.device) < count[:, None])


def matches(spans: Tensor, labelled: Tensor) -> Tensor:
    """(batch, spans, labels): 1 where a span's number is the label's."""
    return (spans[:, :, None] == labelled[:, None, :]).float()


class Heads(nn.Module):
    """Everything after the encoder."""

    gaps: Tensor

    def __init__(self, encoder_width: int, architecture: Architecture, dropout: float) -> None:
        super().__init__()
        width = architecture.hidden_size
        self.scale = width**-0.5
        self.dropout = nn.Dropout(dropout)
        self.encoded_norm = nn.LayerNorm(encoder_width)
        self.entity_label = nn.Linear(encoder_width, width)
        self.relation_label = nn.Linear(encoder_width, width)
        self.word = nn.Linear(encoder_width, width)
        self.shape = nn.Embedding(SHAPES, width)
        self.lstm = BiLstm(width)
        self.word_norm = nn.LayerNorm(width)

        self.first_word = mlp(width, width, dropout)
        self.last_word = mlp(width, width, dropout)
        self.span_width = nn.Embedding(_WIDTHS, width)
        self.span_score = rare_event(width, -4.0)
        self.node = nn.Sequential(nn.Linear(width, width), nn.LayerNorm(width))

        self.head = nn.Linear(width, width)
        self.tail = nn.Linear(width, width)
        self.distance_score = nn.Embedding(_DISTANCES, 1)
        self.distance = nn.Embedding(_DISTANCES, width)
        self.edge = nn.Sequential(mlp(4 * width, width, dropout), nn.LayerNorm(width))
        self.register_buffer("gaps", torch.tensor(_GAPS), persistent=False)

        self.kind = nn.Embedding(2, width)
        self.blocks = nn.ModuleList(
            GraphBlock(width, architecture.graph_heads, architecture.ffn_mul, dropout)
            for _ in range(architecture.graph_layers)
        )
        self.graph_norm = nn.LayerNorm(width)
        self.node_keep = rare_event(width, -2.0)
        self.edge_keep = rare_event(width, -3.0)
        for table in (self.shape, self.span_width, self.distance_score, self.distance, self.kind):
            nn.init.normal_(table.weight, std=0.2)

    def forward(self, hidden: Tensor, inputs: Inputs, search: Search, gold: Gold | None = None) -> Graph:
        """With `gold`, for training, both filters keep every gold item."""
        hidden = self.encoded_norm(hidden)
        words = self.word(self.dropout(take(hidden, inputs.firsts))) + self.shape(inputs.shapes)
        words = self.word_norm(words + self.lstm(words, inputs.lengths))
        entity_labels = self.entity_label(inputs.entity_names @ hidden)
        relation_labels = self.relation_label(inputs.relation_names @ hidden)

        count = inputs.lengths.clamp(max=search.max_top_k) + search.add_top_k
        spans, nodes = self._nodes(words, inputs.lengths, search.max_width, count, gold)
        starts = spans.kept // search.max_width
        ends = starts + spans.kept % search.max_width + 1
        pairs, edges = self._edges(words, spans, nodes, starts, ends, count, gold)

        items = torch.cat([nodes + self.kind.weight[0], edges + self.kind.weight[1]], 1)
        valid = torch.cat([spans.kept_valid, pairs.kept_valid], 1)
        for block in self.blocks:
            items = block(items, valid)
        nodes, edges = self.graph_norm(items).split([nodes.shape[1], edges.shape[1]], 1)
        return Graph(
            spans,
            pairs,
            starts,
            ends,
            heads=pairs.kept // nodes.shape[1],
            tails=pairs.kept % nodes.shape[1],
            node_keep=self.node_keep(nodes)[..., 0].float(),
            edge_keep=self.edge_keep(edges)[..., 0].float(),
            node_types=(nodes @ entity_labels.mT).float() * self.scale + _TYPE_BIAS,
            edge_types=(edges @ relation_labels.mT).float() * self.scale + _TYPE_BIAS,
        )

    def _nodes(
        self, words: Tensor, lengths: Tensor, max_width: int, count: Tensor, gold: Gold | None
    ) -> tuple[Filtered, Tensor]:
        """The MLPs run once a word. A span only adds two of their results."""
        length = words.shape[1]
        widths = torch.arange(max_width, device=words.device)
        lasts = functional.pad(self.last_word(words), (0, 0, 0, max_width - 1)).unfold(1, max_width, 1).mT
        sizes = self.span_width(widths.clamp(max=_WIDTHS - 1))
        features = (self.first_word(words)[:, :, None] + lasts + sizes).relu().flatten(1, 2)
        valid = (torch.arange(length, device=words.device)[:, None] + widths).flatten() < lengths[:, None]
        is_gold = None
        if gold is not None:
            is_gold = matches(torch.arange(valid.shape[1], device=words.device)[None], gold.spans).any(-1)
        spans = _filter(self.span_score(features)[..., 0].float(), valid, is_gold, count)
        return spans, self.node(self.dropout(take(features, spans.kept)))

    def _edges(
        self,
        words: Tensor,
        spans: Filtered,
        nodes: Tensor,
        starts: Tensor,
        ends: Tensor,
        count: Tensor,
        gold: Gold | None,
    ) -> tuple[Filtered, Tensor]:
        """All K² pairs are scored by one matrix product. Only the K that are kept get a vector."""
        as_head, as_tail = self.head(nodes), self.tail(nodes)
        gap_start = torch.minimum(ends[:, :, None], ends[:, None]).flatten(1)
        gap_end = torch.maximum(starts[:, :, None], starts[:, None]).flatten(1)
        backwards = (starts[:, :, None] > starts[:, None]).flatten(1)
        distances = 2 * torch.bucketize(gap_end - gap_start, self.gaps, right=True) + backwards
        # A pair is no likelier than its spans, so near misses of one entity do not crowd out the other pairs.
        belief = functional.logsigmoid(spans.logits.detach().gather(1, spans.kept))
        logits = ((as_head @ as_tail.mT).float() * self.scale + belief[:, :, None] + belief[:, None]).flatten(1)
        valid = (spans.kept_valid[:, :, None] & spans.kept_valid[:, None]).flatten(1)
        is_gold = None
        if gold is not None:
            is_gold = (matches(spans.kept, gold.heads) @ matches(spans.kept, gold.tails).mT).flatten(1) > 0
        pairs = _filter(logits + self.distance_score(distances)[..., 0], valid, is_gold, count)

        heads, tails = pairs.kept // nodes.shape[1], pairs.kept % nodes.shape[1]
        positions = torch.arange(words.shape[1], device=words.device)
        after, before = (edge.gather(1, pairs.kept)[..., None] for edge in (gap_start, gap_end))
        inside = (positions >= after) & (positions < before)
        between = (inside / inside.sum(-1, keepdim=True).clamp(min=1)) @ words
        context = between + self.distance(distances.gather(1, pairs.kept))
        parts = [take(nodes, heads), take(nodes, tails), take(as_head, heads) * take(as_tail, tails), context]
        return pairs, self.edge(torch.cat(parts, -1))


class Grapher(nn.Module):
    def __init__(self, encoder: Any, architecture: Architecture, search: Search, dropout: float = 0.0) -> None:
        super().__init__()
        self.architecture = architecture
        self.search = search
        self.encoder = encoder
        self.heads = Heads(encoder.config.hidden_size, architecture, dropout)

    def forward(self, inputs: Inputs, gold: Gold | None = None) -> Graph:
        hidden = self.encoder(input_ids=inputs.tokens, attention_mask=inputs.attention).last_hidden_state
        graph: Graph = self.heads(hidden, inputs, self.search, gold)
        return graph
