"""An export's weights in another number format."""

import json
from pathlib import Path

import torch
from safetensors.torch import load_file, save

from stagetune.training.base.errors import InputError

_NAMES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}


def cast_weights(folder: Path, dtype: str) -> None:
    name = _NAMES.get(dtype, dtype)
    if name not in _NAMES.values():
        raise InputError(f"there is no format {dtype}", place="--dtype", fix=f"choose from {', '.join(_NAMES)}")
    if not (files := list(folder.glob("*.safetensors"))):
        raise InputError("this model's weights are not safetensors", place="--dtype", fix="leave the option out")
    for file in files:
        tensors = load_file(file)
        cast = {key: it.to(getattr(torch, name)) if it.is_floating_point() else it for key, it in tensors.items()}
        if key := next((key for key in cast if cast[key].isinf().sum() > tensors[key].isinf().sum()), None):
            raise InputError(f"{key} has values too large for {dtype}", place="--dtype", fix="choose bf16")
        file.write_bytes(save(cast, {"format": "pt"}))
    if (path := folder / "config.json").is_file():
        config = json.loads(path.read_bytes())
        config |= {key: name for key in ("dtype", "torch_dtype") if key in config}
        path.write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
