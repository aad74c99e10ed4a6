"""Reads and writes upstream's format: config.json and model.safetensors, with its keys and its tensor names."""

import json
import re
from collections.abc import Mapping
from dataclasses import asdict, fields, replace
from pathlib import Path
from typing import TypeVar

import torch
from pydantic import TypeAdapter, ValidationError
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.families.kronos.model.blocks import rotary_frequencies
from stagetune.training.forecasting.families.kronos.model.predictor import CALENDAR_ROWS, TokenPredictor
from stagetune.training.forecasting.families.kronos.model.shapes import (
    FINE_HEADS,
    PREDICTORS,
    TOKENIZERS,
    PredictorShape,
    Shape,
    TokenizerShape,
)
from stagetune.training.forecasting.families.kronos.model.tokenizer import Tokenizer
from stagetune.training.forecasting.model.family import part_folder

CONFIG_FILE, WEIGHTS_FILE = "config.json", "model.safetensors"

S = TypeVar("S", bound=Shape)
M = TypeVar("M", Tokenizer, TokenPredictor)

_LAYERS = {
    "qkv": ("self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"),
    "out": ("self_attn.out_proj",),
    "gate_up": ("ffn.w1", "ffn.w3"),
    "down": ("ffn.w2",),
    "coarse_embedding": ("embedding.emb_s1",),
    "fine_embedding": ("embedding.emb_s2",),
    "fusion": ("embedding.fusion_proj",),
    "calendar": tuple(f"time_emb.{feature}_embed" for feature in CALENDAR_ROWS),
    "coarse_head": ("head.proj_s1",),
    "fine_q": ("dep_layer.cross_attn.q_proj",),
    "fine_kv": ("dep_layer.cross_attn.k_proj", "dep_layer.cross_attn.v_proj"),
    "fine_out": ("dep_layer.cross_attn.out_proj",),
    "fine_norm": ("dep_layer.norm",),
    "fine_head": ("head.proj_s2",),
}
"""Upstream's names for our layers. Where there are several, ours holds their rows one after another."""

_CONSTANT = re.compile(r"\.inv_freq$|^tokenizer\.bsq\.")


def tokenizer_shape(start: Path | str) -> TokenizerShape:
    return TOKENIZERS[start] if isinstance(start, str) else _read_shape(start, "tokenizer", TokenizerShape)


def predictor_shape(start: Path | str) -> PredictorShape:
    return PREDICTORS[start] if isinstance(start, str) else _read_shape(start, "predictor", PredictorShape)


def load_tokenizer(start: Path | str, fresh: bool = False) -> Tokenizer:
    """From a folder, or with fresh weights in the shape of a folder or a preset."""
    shape = tokenizer_shape(start)
    if fresh or isinstance(start, str):
        return Tokenizer(shape)
    with torch.device("meta"):
        empty = Tokenizer(shape)
    return _fill(empty, part_folder(start, "tokenizer") / WEIGHTS_FILE)


def load_predictor(start: Path | str, tokenizer: TokenizerShape, fresh: bool = False) -> TokenPredictor:
    """Fresh weights take their vocabulary from the tokenizer; trained ones must already have it."""
    shape = predictor_shape(start)
    if fresh or isinstance(start, str):
        model = TokenPredictor(replace(shape, s1_bits=tokenizer.s1_bits, s2_bits=tokenizer.s2_bits))
        model.initialise()
        return model
    if shape.bits != tokenizer.bits:
        raise InputError(
            "the predictor reads tokens of {}+{} bits, and the tokenizer makes {}+{}".format(
                *shape.bits, *tokenizer.bits
            ),
            place="tokenizer.init",
            fix="name the tokenizer that the predictor was trained with",
        )
    with torch.device("meta"):
        empty = TokenPredictor(shape)
    return _fill(empty, part_folder(start, "predictor") / WEIGHTS_FILE)


def save_model(model: Tokenizer | TokenPredictor, folder: Path) -> None:
    tensors = in_upstream_names(model.state_dict(), model.shape) | _constants(model)
    copies = {name: tensor.detach().to("cpu", copy=True) for name, tensor in tensors.items()}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / WEIGHTS_FILE).write_bytes(save(copies, metadata={"format": "pt"}))
    (folder / CONFIG_FILE).write_text(json.dumps(asdict(model.shape), indent=2, sort_keys=True), encoding="utf-8")


def in_upstream_names(tensors: Mapping[str, Tensor], shape: Shape) -> dict[str, Tensor]:
    """Views of our tensors, with the fused ones taken apart."""
    renamed: dict[str, Tensor] = {}
    for name, tensor in tensors.items():
        *path, layer, kind = name.split(".")
        layers = _LAYERS.get(layer, (layer,))
        parts = tensor.split(list(CALENDAR_ROWS.values())) if layer == "calendar" else tensor.chunk(len(layers))
        if layer == "calendar" and isinstance(shape, PredictorShape) and not shape.learn_te:
            kind = f"emb.{kind}"
        renamed.update(zip((".".join([*path, theirs, kind]) for theirs in layers), parts, strict=True))
    return renamed


def _constants(model: Tokenizer | TokenPredictor) -> dict[str, Tensor]:
    """What upstream saves though it follows from the shape."""
    shape = model.shape
    blocks = [name.removesuffix(".qkv") for name, _ in model.named_modules() if name.endswith(".qkv")]
    frequencies = rotary_frequencies(shape.d_model // shape.n_heads)
    constants = {f"{block}.self_attn.rotary.inv_freq": frequencies for block in blocks}
    if isinstance(shape, TokenizerShape):
        for name, length in (("basis", sum(shape.bits)), ("group_basis", shape.group_size)):
            constants[f"tokenizer.bsq.{name}"] = 2 ** torch.arange(length - 1, -1, -1)
    else:
        constants["dep_layer.cross_attn.rotary.inv_freq"] = rotary_frequencies(shape.d_model // FINE_HEADS)
    return constants


def _read_shape(folder: Path, part: str, kind: type[S]) -> S:
    path = part_folder(folder, part) / CONFIG_FILE
    fix = f"name a folder that holds a Kronos {part}: {CONFIG_FILE} and {WEIGHTS_FILE}"
    try:
        document = json.loads(path.read_bytes())
        shape = TypeAdapter(kind).validate_python(
            {f.name: document[f.name] for f in fields(kind) if f.name in document}
        )
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", place=str(path), fix=fix) from None
    except ValidationError as error:
        keys = ", ".join(str(problem["loc"][0]) for problem in error.errors())
        raise InputError(f"this is no Kronos {part}: it lacks a usable {keys}", place=str(path), fix=fix) from None
    except (ValueError, TypeError):
        raise InputError("this is not a JSON object", place=str(path), fix=fix) from None
    heads = [shape.n_heads, FINE_HEADS] if isinstance(shape, PredictorShape) else [shape.n_heads]
    if min(shape.d_model, shape.ff_dim, *heads, *shape.bits) < 1 or any(shape.d_model % (2 * n) for n in heads):
        raise InputError(
            "sizes must be positive, and d_model must split into heads of even width", place=str(path), fix=fix
        )
    if isinstance(shape, TokenizerShape) and shape.d_in != 6:
        raise InputError(f"the tokenizer reads {shape.d_in} columns, and a bar has 6", place=str(path), fix=fix)
    return shape


def _fill(empty: M, path: Path) -> M:
    fix = f"download or export the model again, with the {CONFIG_FILE} that belongs to it"
    try:
        stored = {name: tensor for name, tensor in load_file(path).items() if not _CONSTANT.search(name)}
    except (OSError, SafetensorError) as error:
        raise InputError(f"the weights cannot be read: {error}", place=str(path), fix=fix) from None
    wanted = {name: tensor.shape for name, tensor in in_upstream_names(empty.state_dict(), empty.shape).items()}
    found = {name: tensor.shape for name, tensor in stored.items()}
    if unfit := sorted(name for name in wanted | found if wanted.get(name) != found.get(name)):
        cause = (
            f"{len(unfit)} tensors are missing, unexpected or of another size than {CONFIG_FILE} says, first {unfit[0]}"
        )
        raise InputError(cause, place=str(path), fix=fix)
    state = {
        name: torch.cat([stored[theirs] for theirs in in_upstream_names({name: tensor}, empty.shape)]).float()
        for name, tensor in empty.state_dict().items()
    }
    if not all(tensor.sum().isfinite() for tensor in state.values()):
        raise InputError("some weights are not finite numbers", place=str(path), fix=fix)
    empty.load_state_dict(state, assign=True)
    return empty
