"""Loading and making the encoder, through transformers."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer

from stagetune.training.base.errors import InputError
from stagetune.training.engine.quiet import quiet
from stagetune.training.text.grapher.config import PRESETS, SMALL_ENCODER

_FIX = (
    f"name a transformers text encoder with its tokenizer, such as {SMALL_ENCODER}, or a model that this recipe saved"
)
_UNLIMITED = 2**16


@contextmanager
def _loading(folder: Path, part: str) -> Iterator[None]:
    try:
        if "span_mode" in json.loads((folder / "config.json").read_bytes()):
            cause = "this model was saved by GraphER's own code, and its layers differ from this recipe's"
            raise InputError(cause, place="predictor.init", fix=_FIX)
        with quiet():
            yield
    except (OSError, ValueError, ImportError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"its {part} cannot be loaded: {reason}", place="predictor.init", fix=_FIX) from error


def pretrained_tokenizer(folder: Path) -> tuple[Tokenizer, int]:
    """An encoder's tokenizer, and the most tokens that the encoder reads."""
    with _loading(folder, "tokenizer"):
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        tokenizer: Any = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
        if not hasattr(tokenizer, "backend_tokenizer"):
            raise ValueError("the tokenizers library has no form of it")
        if len(tokenizer) <= len(tokenizer.all_special_ids):  # transformers makes one up when the files are missing
            raise ValueError("there is no vocabulary")
    # RoBERTa and its kin number their positions from 2.
    return tokenizer.backend_tokenizer, getattr(config, "max_position_embeddings", _UNLIMITED) - 2


def fresh_encoder(preset: str, tokens: int, dropout: float) -> Any:
    settings: dict[str, Any] = {**PRESETS[preset], "vocab_size": tokens}
    config = transformers.BertConfig(**settings, hidden_dropout_prob=dropout, attention_probs_dropout_prob=dropout)
    return _with_idle_pooler(transformers.BertModel(config))


def load_encoder(folder: Path, tokens: int) -> Any:
    """With an embedding for each of `tokens`. New ones start as the mean of the others."""
    with _loading(folder, "encoder"):
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        encoder_only = type(config) in transformers.MODEL_FOR_TEXT_ENCODING_MAPPING
        if config.is_encoder_decoder and not encoder_only:
            raise ValueError(f"transformers cannot load the encoder of a {config.model_type} model alone")
        kind: Any = transformers.AutoModelForTextEncoding if encoder_only else transformers.AutoModel
        encoder = kind.from_pretrained(folder, dtype=torch.float32, trust_remote_code=False)
        known = encoder.get_input_embeddings().num_embeddings
        if known < tokens:
            table = encoder.resize_token_embeddings(tokens, mean_resizing=False).weight.data
            table[known:] = table[:known].mean(0)
    return _with_idle_pooler(encoder)


def _with_idle_pooler(encoder: Any) -> Any:
    """Nothing reads the pooler, so it would never get a gradient."""
    if getattr(encoder, "pooler", None) is not None:
        encoder.pooler.requires_grad_(False)
    return encoder
