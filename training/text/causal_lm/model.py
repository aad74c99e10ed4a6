"""Building, checking and saving transformers' causal language models."""

import difflib
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, AutoConfig, AutoModelForCausalLM, LlamaConfig
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

from stagetune.training.base.errors import InputError
from stagetune.training.engine.kernels import plain_attention, rms_norm, suits_plain_attention
from stagetune.training.engine.quiet import quiet
from stagetune.training.pipeline.card import write_card
from stagetune.training.pipeline.job import Job
from stagetune.training.text.causal_lm.config import NAME, PRESETS, CausalLMConfig, Preset
from stagetune.training.text.causal_lm.data.corpus import Corpus
from stagetune.training.text.causal_lm.portable import mend_config
from stagetune.training.text.causal_lm.tokenizer import Encoder, loading
from stagetune.training.text.fingerprints import inherit

LanguageModel = Any
"""A transformers model with a language-modelling head. Those share no type that mypy can follow."""

_INIT, _ARCHITECTURE = "predictor.init", "predictor.architecture"
_MODEL_FILES = (".json", ".txt", ".model", ".jinja", ".py", ".safetensors")
_ATTENTION = "stagetune"
_NORMS = {
    "LlamaForCausalLM": "LlamaRMSNorm",
    "MistralForCausalLM": "MistralRMSNorm",
    "Qwen2ForCausalLM": "Qwen2RMSNorm",
}
"""The families whose attention is plainly causal, and whose norms feed only linear layers."""


def starting_model(
    start: Path | str, encoder: Encoder, context: int, changes: Mapping[str, Any], trust_remote_code: bool = False
) -> LanguageModel:
    """From a folder or a preset's name, checked against the tokenizer and the context."""
    if isinstance(start, str):
        model = _fresh(PRESETS[start], encoder, context, changes)
    else:
        model = load_model(start, trust_remote_code, changes)
        _require_same_tokenizer(start, encoder, trust_remote_code)
    if encoder.size > (rows := model.get_input_embeddings().num_embeddings):
        raise InputError(
            f"the tokenizer has {encoder.size:,} tokens, and the model only {rows:,}",
            place="tokenizer.init",
            fix="use the model's own tokenizer",
        )
    if context > (limit := longest_context(model) or context):
        cause = f"{context:,} tokens are more than the model's {limit:,} positions"
        raise InputError(cause, place="data.context", fix=f"set data.context={limit}")
    return model


def load_model(
    folder: Path, trust_remote_code: bool = False, changes: Mapping[str, Any] | None = None, place: str = _INIT
) -> LanguageModel:
    """In fp32 on the CPU."""
    with loading("causal language model", place):
        config = AutoConfig.from_pretrained(folder, trust_remote_code=trust_remote_code)
        if changes:
            config = _changed(type(config), config.to_dict(), changes)
        loaded: Any = AutoModelForCausalLM.from_pretrained(
            folder,
            config=config,
            dtype=torch.float32,
            trust_remote_code=trust_remote_code,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # so that they are reported below, by name
        )
    model, report = loaded
    # transformers would fill these with random numbers and go on.
    if unfit := sorted([*report["missing_keys"], *(key for key, *_ in report["mismatched_keys"])]):
        raise InputError(
            f"{len(unfit)} weights of {type(model).__name__} are missing or of another shape, such as {unfit[0]}",
            place=_ARCHITECTURE if changes else place,
            fix="a pretrained model keeps its sizes" if changes else "name a complete causal language model",
        )
    _require_causal(model, place)
    return model


def longest_context(model: LanguageModel) -> int | None:
    return getattr(model.config, "max_position_embeddings", None)


def recompute_activations(model: LanguageModel) -> None:
    """Turns on gradient checkpointing, which later versions of transformers call by another name."""
    enable = getattr(model, "activation_checkpointing_enable", None) or model.gradient_checkpointing_enable
    try:
        enable({"use_reentrant": False})
    except ValueError as error:
        raise InputError(str(error), place="predictor.gradient_checkpointing", fix="set it to false") from None


def save_model(model: LanguageModel, encoder: Encoder, folder: Path, origin: Path | None, **card: object) -> None:
    """`origin` is the starting model, if its config still describes this one."""
    with quiet():
        model.save_pretrained(folder)
    mend_config(folder, origin)
    encoder.save(folder)
    write_card(folder, NAME, **card)


def own_stops(model: LanguageModel) -> list[int]:
    stops = model.generation_config.eos_token_id
    return [stops] if isinstance(stops, int) else list(stops or [])


def prepare_initial(job: Job[CausalLMConfig]) -> None:
    """The stage that makes a model folder of the starting model, as it was published."""
    start = job.inputs["init"]
    wanted = _MODEL_FILES if any(start.glob("*.safetensors")) else (*_MODEL_FILES, ".bin")
    for file in start.iterdir():
        if file.is_file() and file.suffix in wanted:
            shutil.copyfile(file, job.output / file.name)
    Encoder(job.inputs["tokenizer"], job.config.predictor.trust_remote_code).save(job.output)
    inherit(job.output, start)
    write_card(job.output, NAME, context=job.config.data.context, **Corpus(job.inputs["text"]).card_fields())
    job.note(summary="the starting model, unchanged")


def _fresh(preset: Preset, encoder: Encoder, context: int, changes: Mapping[str, Any]) -> LanguageModel:
    rotary: dict[str, Any] = {"rope_type": "default", "rope_theta": 10_000.0}
    if preset.yarn_factor > 1:
        rotary |= {
            "rope_type": "yarn",
            "factor": float(preset.yarn_factor),
            "original_max_position_embeddings": context,
        }
    values = {
        **preset.architecture,
        "vocab_size": encoder.size,
        "max_position_embeddings": context * preset.yarn_factor,
        "rope_parameters": rotary,
        "bos_token_id": encoder.boundary,
        "eos_token_id": encoder.end,
    }
    config = _changed(LlamaConfig, values, changes)
    if config.num_attention_heads % config.num_key_value_heads or config.head_dim % 2:
        fix = "make num_attention_heads a multiple of num_key_value_heads, and each head's width even"
        raise InputError("the attention heads do not fit together", place=_ARCHITECTURE, fix=fix)
    with quiet():
        return AutoModelForCausalLM.from_config(config, dtype=torch.float32)


def _changed(kind: Any, values: Mapping[str, Any], changes: Mapping[str, Any]) -> Any:
    with quiet():
        known = kind(**values).to_dict()
        for key in changes:
            if key not in known:  # transformers would keep it and ignore it
                nearest = difflib.get_close_matches(key, known, n=1, cutoff=0)[0]
                cause = f"{kind.__name__} has no setting {key}"
                raise InputError(cause, place=_ARCHITECTURE, fix=f"did you mean {nearest}?")
        try:
            return kind(**{**values, **changes})
        except Exception as error:  # each config class checks its values in its own way
            fix = f"see transformers' documentation of {kind.__name__}"
            raise InputError(" ".join(str(error).split()), place=_ARCHITECTURE, fix=fix) from error


def _require_same_tokenizer(folder: Path, encoder: Encoder, trust_remote_code: bool) -> None:
    try:
        own = Encoder(folder, trust_remote_code)
    except InputError:
        return  # it came without one, so the user's word is all there is
    if own.tokenizer.get_vocab() != encoder.tokenizer.get_vocab():
        raise InputError(
            "this is not the tokenizer that the starting model was trained with",
            place="tokenizer.init",
            fix="remove tokenizer.init, or set predictor.init to scratch:tiny or another preset",
        )


@torch.no_grad()
def _require_causal(model: LanguageModel, place: str) -> None:
    """transformers also loads encoders such as BERT this way. They see the answer, and would score wonderfully."""
    one, other = (model(input_ids=torch.tensor([[1, last]]), use_cache=False).logits[0, 0] for last in (2, 3))
    if (one - other).abs().max() > 1e-4 * one.abs().max():
        raise InputError(
            f"this {model.config.model_type} model sees later tokens, so it is not a causal language model",
            place=place,
            fix="name a decoder such as GPT-2, Llama or Qwen",
        )


def use_fast_kernels(model: LanguageModel) -> None:
    """Gives Llama-style models the engine's CPU kernels for training. Their weights and saved files do not change."""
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
