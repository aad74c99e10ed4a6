"""The fresh models that `scratch:PRESET` names. All are Llama-style, with tied embeddings."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

BPE, CHARACTERS = "scratch:bpe", "scratch:characters"


@dataclass(frozen=True)
class Preset:
    architecture: Mapping[str, Any]
    """Arguments of transformers' LlamaConfig."""

    context: int
    training: Mapping[str, Any]
    tokenizer: str = BPE
    vocab_size: int = 8192

    yarn_factor: int = 1
    """How far YaRN stretches the rotary positions beyond the training context. 1 leaves it out."""


def _llama(width: int, layers: int, heads: int, key_value_heads: int, feed_forward: int) -> dict[str, Any]:
    return {
        "hidden_size": width,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": key_value_heads,
        "intermediate_size": feed_forward,
        "tie_word_embeddings": True,
    }


PRESETS = {
    "tiny": Preset(
        _llama(width=128, layers=4, heads=4, key_value_heads=4, feed_forward=336),
        context=128,
        training={"steps": 2000, "batch_tokens": 1024, "learning_rate": 2e-3},
        vocab_size=1024,
    ),
    "small": Preset(
        _llama(width=512, layers=8, heads=8, key_value_heads=4, feed_forward=1408),
        context=512,
        training={"steps": 5000, "batch_tokens": 32_768, "learning_rate": 1e-3},
    ),
    "reference": Preset(
        _llama(width=1536, layers=12, heads=12, key_value_heads=4, feed_forward=4096),
        context=1024,
        training={"steps": 20_000, "batch_tokens": 262_144, "learning_rate": 3e-4, "gradient_checkpointing": True},
        tokenizer="Qwen/Qwen2.5-0.5B",
        vocab_size=32_768,
        yarn_factor=4,
    ),
}
