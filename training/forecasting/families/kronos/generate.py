"""Sampling future bars. A history is encoded and read once, however many paths continue it."""

import torch
from torch import Tensor

from stagetune.training.forecasting.families.kronos.model.blocks import Memory
from stagetune.training.forecasting.families.kronos.model.predictor import TokenPredictor, draw
from stagetune.training.forecasting.families.kronos.model.tokenizer import Tokenizer, Tokens
from stagetune.training.forecasting.model.network import Sampling


def choose(sampling: Sampling, logits: Tensor, uniform: Tensor) -> Tensor:
    if sampling.top_k == 1:
        return logits.argmax(-1)
    odds = (logits.float() / sampling.temperature).softmax(-1)
    if sampling.top_k:
        odds *= odds >= odds.topk(min(sampling.top_k, odds.shape[-1])).values[..., -1:]
    elif sampling.top_p < 1:
        ranked = _descending(odds)
        last = (ranked.cumsum(-1) <= sampling.top_p).sum(-1, keepdim=True).clamp_(max=odds.shape[-1] - 1)
        odds *= odds >= ranked.gather(-1, last)
    return draw(odds, uniform)


def _descending(odds: Tensor) -> Tensor:
    if not odds.is_cpu:
        return odds.sort(descending=True).values
    negated = -odds
    negated.numpy().sort()  # NumPy's vectorised sort is many times faster than torch's
    return negated.neg_()


class _Reader:
    """The predictor's view of a batch of histories, moved on one bar at a time for each of their paths."""

    def __init__(self, model: TokenPredictor, history: Tokens, calendar: Tensor, paths: int, steps: int) -> None:
        self._model = model
        hidden, self._memories = model.transformer.read(model.embed(history, calendar), paths, steps)
        hidden = model.norm(hidden)
        self._fine_memory = Memory(*model.fine_keys(hidden), paths, steps)
        self._hidden = hidden[:, -1:]

    def sample(self, sampling: Sampling, uniform: Tensor) -> Tokens:
        """`uniform` is [batch, path, 2]."""
        logits = self._model.coarse_head(self._hidden).expand(-1, uniform.shape[1], -1)
        coarse = choose(sampling, logits, uniform[..., 0])
        fine = choose(sampling, self._model.next_fine_logits(self._hidden, coarse, self._fine_memory), uniform[..., 1])
        return Tokens(coarse, fine)

    def advance(self, tokens: Tokens, calendar: Tensor) -> None:
        model = self._model
        self._hidden = model.norm(model.transformer.step(model.embed(tokens, calendar), self._memories))
        self._fine_memory.append(*model.fine_keys(self._hidden))


@torch.inference_mode()
def generate(
    tokenizer: Tokenizer,
    predictor: TokenPredictor,
    history: Tensor,
    calendar: Tensor,
    uniform: Tensor,
    sampling: Sampling,
    context: int,
) -> Tensor:
    """Normalised bars, [batch, path, step, column].

    `history` is normalised, `calendar` covers it and the future, and `uniform` is [batch, path, step, 2]. The cache is
    exact while everything fits in `context`. Past that the window slides and positions restart, as upstream's do, so
    each further step reads its whole window again.
    """
    batch, paths, steps, _ = uniform.shape
    length = history.shape[1]
    known = tokenizer.encode(history)
    future = Tokens(*known.coarse.new_empty(2, batch, paths, steps))
    cached = min(steps, max(1, context - length + 1))

    first = max(0, length - context)
    reader = _Reader(predictor, known[:, first:], calendar[:, first:length], paths, cached - 1)
    for step in range(cached):
        drawn = reader.sample(sampling, uniform[:, :, step])
        future.coarse[..., step], future.fine[..., step] = drawn.coarse, drawn.fine
        if step + 1 < cached:
            reader.advance(drawn, calendar[:, length + step, None])

    for step in range(cached, steps):
        end = length + step
        for path in range(paths):
            coarse = torch.cat([known.coarse, future.coarse[:, path, :step]], 1)
            fine = torch.cat([known.fine, future.fine[:, path, :step]], 1)
            reader = _Reader(predictor, Tokens(coarse, fine)[:, -context:], calendar[:, end - context : end], 1, 0)
            drawn = reader.sample(sampling, uniform[:, path, None, step])
            future.coarse[:, path, step], future.fine[:, path, step] = drawn.coarse[:, 0], drawn.fine[:, 0]

    del reader  # decoding needs about as much memory as its cache
    return tokenizer.decode_paths(known[:, -max(1, context - steps) :], future)
