"""Next-token loss, without ever holding a whole batch's logits.

With a large vocabulary the logits and their gradient take more memory than all else in a step. So the output layer
and the loss are computed together, some rows at a time, in one buffer that turns into its own gradient.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from stagetune.training.engine.kernels import linear
from stagetune.training.engine.world import to_device
from stagetune.training.text.causal_lm.model import LanguageModel

_ROWS = 512


class NextTokenLoss:
    """For rows of context + 1 tokens. Build it while the model is in fp32 on the CPU.

    `wanted` marks the tokens that count, and only those reach the output layer. By default all do but each row's first.
    """

    def __init__(self, model: LanguageModel) -> None:
        self.fused = _ends_in_a_plain_layer(model)

    def total(self, model: LanguageModel, tokens: Tensor, wanted: Tensor | None = None) -> Tensor:
        if not self.fused:
            return self.each(model, tokens, wanted).sum()
        hidden, targets = (_only(it, wanted) for it in (_hidden(model, tokens[:, :-1]), tokens[:, 1:].flatten()))
        total: Tensor = _LinearCrossEntropy.apply(  # type: ignore[no-untyped-call]
            hidden, model.get_output_embeddings().weight, targets
        )
        return total

    def each(self, model: LanguageModel, tokens: Tensor, wanted: Tensor | None = None) -> Tensor:
        """Every target's loss in nats, flattened."""
        inputs, targets = tokens[:, :-1], _only(tokens[:, 1:].flatten(), wanted)
        if self.fused:
            logits = map(model.get_output_embeddings(), _only(_hidden(model, inputs), wanted).split(_ROWS))
        else:
            logits = _only(model(input_ids=inputs, use_cache=False).logits.flatten(0, 1), wanted).split(_ROWS)
        pairs = zip(logits, targets.split(_ROWS), strict=True)
        return torch.cat([functional.cross_entropy(rows.float(), right, reduction="none") for rows, right in pairs])


def _only(rows: Tensor, wanted: Tensor | None) -> Tensor:
    return rows if wanted is None else rows[to_device(wanted[:, 1:].flatten().nonzero()[:, 0], rows.device)]


def _hidden(model: LanguageModel, inputs: Tensor) -> Tensor:
    hidden: Tensor = model.base_model(input_ids=inputs, use_cache=False)[0]
    return hidden.flatten(0, 1)


@torch.no_grad()
def _ends_in_a_plain_layer(model: LanguageModel) -> bool:
    """Some families scale, cap or shift their logits. Trying it holds for families yet to come, as no list would."""
    head = model.get_output_embeddings()
    if type(head) is not nn.Linear or head.bias is not None or model.base_model is model:
        return False
    training, inputs = model.training, torch.tensor([[1, 2]])
    model.eval()
    logits, hidden = model(input_ids=inputs, use_cache=False).logits[0], _hidden(model, inputs)
    model.train(training)
    return hidden.shape[1] == head.in_features and torch.equal(logits, head(hidden))


class _LinearCrossEntropy(torch.autograd.Function):
    """The summed loss. Both gradients are worked out on the way forward, while the logits are at hand."""

    @staticmethod
    def forward(context: Any, hidden: Tensor, weight: Tensor, targets: Tensor) -> Tensor:
        device = hidden.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else weight.dtype
        with torch.autocast(device, enabled=False):
            matrix, total = weight.to(dtype), weight.new_zeros(())
            by_hidden, by_weight = torch.empty_like(hidden), None
            for start in range(0, len(hidden), _ROWS):
                rows, wanted = hidden[start : start + _ROWS].to(dtype), targets[start : start + _ROWS, None]
                buffer = linear(rows, matrix).to(weight.dtype)
                total -= torch.log_softmax(buffer, 1, out=buffer).gather(1, wanted).sum()
                by_logits = buffer.exp_().scatter_(1, wanted, buffer.gather(1, wanted) - 1).to(dtype)
                by_hidden[start : start + _ROWS] = linear(by_logits, matrix.T)
                if not context.needs_input_grad[1]:  # frozen
                    continue
                if by_weight is None:
                    by_weight = (by_logits.T @ rows).to(weight.dtype)
                elif dtype == weight.dtype:
                    by_weight.addmm_(by_logits.T, rows)
                else:
                    by_weight += by_logits.T @ rows
        context.gradients = by_hidden, by_weight
        return total

    @staticmethod
    def backward(context: Any, *outer: Tensor) -> tuple[Tensor, Tensor | None, None]:
        by_hidden, by_weight = context.gradients
        del context.gradients  # so that autograd can keep them without a copy
        return by_hidden.mul_(outer[0]), None if by_weight is None else by_weight.mul_(outer[0]), None
