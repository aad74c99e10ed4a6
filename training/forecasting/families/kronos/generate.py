"""Sampling future bars. A history is encoded and read once, however many paths continue it."""

import torch
from torch import Tensor

from stagetune.training.forecasting.families.kronos.model.blocks import Memory, Slot, rotary_angles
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


def _is_plain_cpu(tensor: Tensor) -> bool:
    """Whether its values can be read with no wait, and with no graph to break."""
    return tensor.is_cpu and not torch.compiler.is_compiling()


def _descending(odds: Tensor) -> Tensor:
    if not _is_plain_cpu(odds):
        return odds.sort(descending=True).values
    negated = -odds
    negated.numpy().sort()  # NumPy's vectorised sort is many times faster than torch's
    return negated.neg_()


class Decoder:
    """Draws the tokens of a batch of histories' paths: the first bar's at once, and one more bar's at each `step`.

    `calendar` covers the history and those bars, and `uniform` is [batch, path, step, 2].
    """

    def __init__(
        self, model: TokenPredictor, history: Tokens, calendar: Tensor, uniform: Tensor, sampling: Sampling
    ) -> None:
        (batch, paths, steps, _), length = uniform.shape, history.coarse.shape[1]
        self._model, self._uniform, self._sampling = model, uniform, sampling
        before, self._when = model.when(calendar).split([length, steps], 1)
        self._angles = rotary_angles(model.transformer.head_width, length, steps, uniform.device)
        self._masks = self._when.new_full((steps - 1, steps - 1), -torch.inf).triu_(1)
        self._number = history.coarse.new_zeros(1)
        self.tokens = Tokens(*(history.coarse.new_zeros(batch, paths, steps) for _ in range(2)))

        hidden, self._memories = model.transformer.read(model.embed(history, before), paths, steps - 1)
        hidden = model.norm(hidden)
        self._fine_memory = Memory(*model.fine_keys(hidden), paths, steps - 1)
        self._draw(hidden[:, -1:])

    def step(self) -> None:
        """Its shapes and buffers are fixed and it never waits for the host, so it compiles whole, and once."""
        model, (cos, sin), at = self._model, self._angles, self._newest()
        slot = Slot(at, self._masks[at.start, : at.stop] if isinstance(at, slice) else self._masks[at][0])
        last = Tokens(self.tokens.coarse[..., at][..., 0], self.tokens.fine[..., at][..., 0])
        x = model.embed(last, self._when[:, at])
        hidden = model.norm(model.transformer.step(x, (cos[at], sin[at]), self._memories, slot))
        self._fine_memory.append(*model.fine_keys(hidden), slot)
        self._number.add_(1)
        self._draw(hidden)

    def _draw(self, hidden: Tensor) -> None:
        model, sampling, at = self._model, self._sampling, self._newest()
        by_coarse, by_fine = self._uniform[:, :, at].flatten(2).unbind(2)
        coarse = choose(sampling, model.coarse_head(hidden).expand(-1, by_coarse.shape[1], -1), by_coarse)
        fine = choose(sampling, model.next_fine_logits(hidden, coarse, self._fine_memory), by_fine)
        self.tokens.coarse[..., at], self.tokens.fine[..., at] = coarse[..., None], fine[..., None]

    def _newest(self) -> Tensor | slice:
        """An index of the newest bar. Where its number is free to read, a slice saves copies, and the empty slots."""
        return slice(number := int(self._number), number + 1) if _is_plain_cpu(self._number) else self._number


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
    decoder = Decoder(
        predictor, known[:, first:], calendar[:, first : length + cached], uniform[:, :, :cached], sampling
    )
    for _ in range(cached - 1):
        decoder.step()
    future.coarse[..., :cached], future.fine[..., :cached] = decoder.tokens.coarse, decoder.tokens.fine
    del decoder  # decoding the bars needs about as much memory as its cache

    for step in range(cached, steps):
        end = length + step
        for path in range(paths):
            coarse = torch.cat([known.coarse, future.coarse[:, path, :step]], 1)
            fine = torch.cat([known.fine, future.fine[:, path, :step]], 1)
            window, numbers = Tokens(coarse, fine)[:, -context:], uniform[:, path, None, step, None]
            drawn = Decoder(predictor, window, calendar[:, end - context : end + 1], numbers, sampling).tokens
            future.coarse[:, path, step], future.fine[:, path, step] = drawn.coarse[:, 0, 0], drawn.fine[:, 0, 0]

    return tokenizer.decode_paths(known[:, -max(1, context - steps) :], future)
