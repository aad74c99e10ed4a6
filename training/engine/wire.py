"""What ranks send each other, as bytes. Unlike a pickle, a message can name no class and run no code."""

import json
from collections import Counter
from collections.abc import Callable
from importlib import import_module
from io import BytesIO
from typing import Any

import numpy as np
import safetensors.torch
from torch import Tensor

from stagetune.training.base.errors import StagetuneError

_CONTAINERS: dict[str, Callable[[list[Any]], Any]] = {
    "list": list,
    "tuple": tuple,
    "set": set,
    "dict": dict,
    "Counter": lambda items: Counter(dict(items)),
}
_BLOCKS: dict[str, Callable[[bytes], Any]] = {
    "bytes": bytes,
    "array": lambda block: np.load(BytesIO(block), allow_pickle=False),
    "scalar": lambda block: np.load(BytesIO(block), allow_pickle=False)[()],
    "tensor": lambda block: safetensors.torch.load(block)["tensor"],
    "table": lambda block: import_module("pandas").read_parquet(BytesIO(block)),
}


def encode(value: object) -> bytes:
    """A line of JSON, in which an array or a table is only its kind and length, and then their bytes."""
    blocks = BytesIO()

    def outline(item: Any) -> object:
        if item is None or type(item) in (bool, int, float, str):
            return item
        if isinstance(item, dict):
            return ["Counter" if isinstance(item, Counter) else "dict", list(map(outline, item.items()))]
        if type(item) in (list, tuple, set):
            return [type(item).__name__, list(map(outline, item))]
        kind, block = _as_block(item)
        return [kind, blocks.write(block)]

    return json.dumps(outline(value)).encode() + b"\n" + blocks.getvalue()


def decode(message: bytes) -> Any:
    stream = BytesIO(message)

    def build(item: Any) -> Any:
        if not isinstance(item, list):
            return item
        kind, content = item
        return _BLOCKS[kind](stream.read(content)) if kind in _BLOCKS else _CONTAINERS[kind](list(map(build, content)))

    return build(json.loads(stream.readline()))


def _as_block(item: object) -> tuple[str, bytes]:
    if isinstance(item, np.ndarray | np.generic) and not item.dtype.hasobject:
        np.save(stream := BytesIO(), item, allow_pickle=False)
        return "array" if isinstance(item, np.ndarray) else "scalar", stream.getvalue()
    if isinstance(item, Tensor):
        return "tensor", safetensors.torch.save({"tensor": item.detach().cpu().contiguous()})
    if isinstance(item, bytes):
        return "bytes", item
    if isinstance(item, import_module("pandas").DataFrame):  # late, since the text models start quicker without it
        return "table", item.to_parquet(compression=None)
    raise StagetuneError(
        f"ranks send each other plain data only, and this is a {type(item).__name__}",
        place="World.gather",
        fix="send numbers, text, bytes, arrays of those, tensors and DataFrames, in lists, tuples, sets and dicts",
    )
