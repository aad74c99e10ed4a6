"""LoRA through peft: adapters go into a built model in place, and are merged into its weights for export."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from safetensors.torch import save_file
from torch import nn

from stagetune.training.base.errors import InputError
from stagetune.training.config.schema import AdaptableTraining, Lora, Training
from stagetune.training.pipeline.card import ADAPTER_FOLDER

if TYPE_CHECKING:
    from peft import PeftModel

_TARGETS = "predictor.lora.targets"


def lora_of(settings: Training) -> Lora | None:
    return settings.lora if isinstance(settings, AdaptableTraining) else None


def add_adapters(model: nn.Module, settings: Lora) -> PeftModel:
    """Freezes `model` and gives its linear layers adapters. Keep calling `model`: the result only saves and merges."""
    from peft import LoraConfig, PeftModel

    layers = _chosen(_linear_layers(model), settings.targets)
    config = LoraConfig(
        r=settings.rank,
        lora_alpha=settings.alpha or 2 * settings.rank,
        lora_dropout=settings.dropout,
        target_modules=list(layers),
        fan_in_fan_out=not any(isinstance(layer, nn.Linear) for layer in layers.values()),
    )
    try:
        return PeftModel(model, config)
    except ValueError as error:
        raise InputError(f"peft refuses these layers: {error}", place=_TARGETS, fix="name other layers") from None


def keep_frozen_in_bf16(model: nn.Module) -> None:
    """For training under bf16 autocast, which would round the adapted layers' weights at every use anyway."""
    from peft.tuners.lora import LoraLayer

    for layer in model.modules():
        if isinstance(layer, LoraLayer):
            layer.get_base_layer().to(torch.bfloat16)
            layer.cast_input_dtype_enabled = False  # to fp32, only for autocast to undo it


def save_and_merge(adapters: PeftModel, folder: Path) -> None:
    """Writes the adapter in peft's format under `folder`, and leaves a plain model that gives the same outputs."""
    from peft import get_peft_model_state_dict

    # Not `save_pretrained`: it records the base's local path, lists a set in no fixed order, and may ask the Hub.
    config: Any = adapters.active_peft_config
    config.target_modules, config.inference_mode = sorted(config.target_modules), True
    config.save_pretrained(str(folder / ADAPTER_FOLDER))
    tensors = get_peft_model_state_dict(adapters, save_embedding_layers=False)
    save_file(tensors, folder / ADAPTER_FOLDER / "adapter_model.safetensors", metadata={"format": "pt"})
    adapters.merge_and_unload()


def _linear_layers(model: Any) -> dict[str, nn.Module]:
    """All that would train, except a language model's output layer: that often shares its weights with the input."""
    from transformers.pytorch_utils import Conv1D

    output = model.get_output_embeddings() if hasattr(model, "get_output_embeddings") else None
    return {
        name: layer
        for name, layer in model.named_modules()
        if isinstance(layer, nn.Linear | Conv1D) and layer.weight.requires_grad and layer is not output
    }


def _chosen(layers: dict[str, nn.Module], targets: list[str] | None) -> dict[str, nn.Module]:
    chosen: dict[str, nn.Module] = {}
    for target in targets or ():
        named = {name: layer for name, layer in layers.items() if f".{name}".endswith(f".{target}")}
        if not named:
            known = ", ".join(dict.fromkeys(name.rpartition(".")[2] for name in layers))
            raise InputError(f"no layer named {target} can take an adapter", place=_TARGETS, fix=f"choose from {known}")
        chosen |= named
    return chosen or layers
