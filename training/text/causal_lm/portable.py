"""Model folders that transformers 4.57 reads as 5 does. vLLM, llama.cpp's converter and others still go by 4's keys."""

import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_TOKENIZER_CONFIG = "tokenizer_config.json"
_TOKENIZER_FILES = (
    _TOKENIZER_CONFIG,
    "tokenizer.json",
    "tokenizer.model",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "chat_template.jinja",
    "chat_template.json",
)


@contextmanager
def editing(path: Path) -> Iterator[dict[str, Any]]:
    """A JSON file, which keeps its bytes unless its values change."""
    before = path.read_bytes() if path.is_file() else b"{}"
    yield (values := json.loads(before))
    if values != json.loads(before):
        path.write_text(json.dumps(values, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def copy_tokenizer(origin: Path, folder: Path, own_files: Iterable[str] = (), kind: str | None = None) -> None:
    """Not `save_pretrained`, which rebuilds a tokenizer from its class and loses the steps that the class lacks."""
    folder.mkdir(exist_ok=True)
    for name in {*_TOKENIZER_FILES, *own_files}:
        if (origin / name).is_file():
            shutil.copyfile(origin / name, folder / name)
    with editing(folder / _TOKENIZER_CONFIG) as config:
        for code in origin.glob("*.py") if "auto_map" in config else ():
            shutil.copyfile(code, folder / code.name)
        if kind:  # otherwise only the model's config would tell
            config.setdefault("tokenizer_class", kind)
    mend_tokenizer(folder)


def mend_tokenizer(folder: Path) -> None:
    """Respells what only transformers 5 writes."""
    with editing(folder / _TOKENIZER_CONFIG) as config:
        if config.get("tokenizer_class") == "TokenizersBackend":
            config["tokenizer_class"] = "PreTrainedTokenizerFast"
        if isinstance(config.get("extra_special_tokens"), list):
            config["additional_special_tokens"] = config.pop("extra_special_tokens")


def mend_config(folder: Path, origin: Path | None = None) -> None:
    """Gives the rotary settings their older names too. `origin`'s config has those that only its family knows."""
    with editing(folder / "config.json") as config:
        for key, value in json.loads((origin / "config.json").read_bytes()).items() if origin else ():
            if key != "torch_dtype":
                config.setdefault(key, value)
        rotary = dict(config.get("rope_parameters") or {})
        if "rope_theta" in rotary:
            config["rope_theta"] = rotary.pop("rope_theta")
            config.pop("rope_scaling", None)
            if rotary.get("rope_type", "default") != "default":
                config["rope_scaling"] = rotary
