"""Batched beam search. Every limit and decision is a sentence's own, so its batch cannot change its translation."""

import math

import torch
from torch import Tensor

from stagetune.training.text.translation.model import Seq2Seq, State
from stagetune.training.text.translation.tokenizer import BOS, EOS, PAD, UNK


@torch.no_grad()
def beam_search(model: Seq2Seq, source: Tensor, limits: Tensor, beam: int, length_penalty: float) -> list[list[int]]:
    """The best translation of each row, of at most `limits` tokens and without its EOS. A beam of 1 is greedy.

    Finished hypotheses are ranked by log-probability over ((5 + length) / 6) ** length_penalty, as in GNMT.
    """
    count, device = len(source), source.device
    memory = model.encode(source)
    results: list[list[int]] = [[] for _ in range(count)]
    sentences = torch.arange(count, device=device)  # those still being searched
    best = torch.full((count,), -math.inf, device=device)
    scores = torch.full((count, beam), -math.inf, device=device)
    scores[:, 0] = 0
    tokens = torch.full((count * beam, 1), BOS, device=device)
    states: list[State] | None = None

    for length in range(1, int(limits.max()) + 2):
        features, states = model.decode(tokens[:, -1:], memory, states)
        following = model.logits(features).log_softmax(-1).view(len(sentences), beam, -1)
        following[..., [PAD, BOS, UNK] if length > 1 else [PAD, BOS, UNK, EOS]] = -math.inf
        vocabulary = following.shape[-1]
        if (full := limits < length).any():
            following[full] = following[full].masked_fill(torch.arange(vocabulary, device=device) != EOS, -math.inf)
        scores, choices = (scores[..., None] + following).flatten(1).topk(beam)
        parents = choices // vocabulary + beam * torch.arange(len(sentences), device=device)[:, None]
        choices = choices % vocabulary

        ended = choices == EOS
        finished, slots = (scores.masked_fill(~ended, -math.inf) / ((5 + length) / 6) ** length_penalty).max(1)
        for row in (finished > best).nonzero()[:, 0].tolist():
            results[int(sentences[row])] = tokens[parents[row, slots[row]], 1:].tolist()
        best = torch.maximum(best, finished)

        # Scores only fall, so an open hypothesis can do no better than to keep its score up to the limit.
        scores = scores.masked_fill(ended, -math.inf)
        hopeful = scores.max(1).values / ((6 + limits) / 6) ** length_penalty > best
        if not hopeful.any():
            break
        rows = parents[hopeful].flatten()
        tokens = torch.cat([tokens[rows], choices[hopeful].view(-1, 1)], 1)
        states = [(hidden[:, rows], cell[:, rows]) for hidden, cell in states]
        sentences, scores, best, limits = sentences[hopeful], scores[hopeful], best[hopeful], limits[hopeful]
        memory = memory[hopeful]
    return results
