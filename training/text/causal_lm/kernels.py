"""Gives Llama-style models the engine's CPU kernels for training. Their weights and saved files do not change."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from stagetune.training.engine.kernels import plain_attention, rms_norm, suits_plain_attention
from stagetune.training.text.causal_lm.model import LanguageModel

_ATTENTION = "stagetune"
_NORMS = {
    "LlamaForCausalLM": "LlamaRMSNorm",
    "MistralForCausalLM": "MistralRMSNorm",
    "Qwen2ForCausalLM": "Qwen2RMSNorm",
}
"""The families whose attention is plainly causal, and whose norms feed only linear layers."""


def use_fast_kernels(model: LanguageModel) -> None:
    norm = _NORMS.get(type(model).__name__)
    if not (norm and type(model).__module__.startswith("transformers.models.")):
        return
    for module in model.modules():
        if type(module).__name__ == norm:
            module.__class__ = _Norm
    AttentionInterface.register(_ATTENTION, _attention)
    AttentionMaskInterface.register(_ATTENTION, sdpa_mask)
    model.set_attn_implementation(_ATTENTION)


class _Norm(nn.Module):
    weight: Tensor
    variance_epsilon: float

    def forward(self, hidden_states: Tensor) -> Tensor:
        normed = rms_norm(hidden_states, self.weight, self.variance_epsilon)
        # Once here, instead of once in each layer that reads it.
        return normed.to(torch.get_autocast_dtype("cpu")) if torch.is_autocast_enabled("cpu") else normed


def _attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **options: Any
) -> tuple[Tensor, None]:
    is_plainly_causal = attention_mask is None and query.shape[-2] == key.shape[-2]
    if not (is_plainly_causal and suits_plain_attention(value, options["dropout"])):
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    return plain_attention(query, key, value, options["scaling"], options["dropout"]).transpose(1, 2), None
