"""What `models export` can be asked for, beyond a plain copy."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable

from stagetune.training.pipeline.card import ADAPTER_CONFIG, ADAPTER_FOLDER
from stagetune.training.pipeline.errors import InputError
from stagetune.training.registry.registry import Version


@dataclass(frozen=True)
class ExportOptions:
    dtype: str | None = None
    adapter: bool = False


@runtime_checkable
class FinishesExports(Protocol):
    def finish_export(self, model: Path, copy: Path, options: ExportOptions) -> None:
        """Changes the copy, which holds the model or its adapter."""


def adapter_base(name: str, version: Version) -> str:
    """What the adapter goes on top of. After a warm start that is the parent, under the name of its export."""
    return f"{name}-v{version.parent}" if version.parent else str(version.config["predictor"]["init"])


def copy_adapter_alone(model: Path, copy: Path, base: str) -> None:
    if not (model / ADAPTER_FOLDER).is_dir():
        fix = "export the whole model, or train with predictor.lora"
        raise InputError("this version was not trained with LoRA", place="--adapter", fix=fix)
    for file in (model / ADAPTER_FOLDER).iterdir():
        shutil.copyfile(file, copy / file.name)
    config = json.loads((copy / ADAPTER_CONFIG).read_bytes()) | {"base_model_name_or_path": base}
    (copy / ADAPTER_CONFIG).write_text(json.dumps(config, indent=2, ensure_ascii=False), encoding="utf-8")
