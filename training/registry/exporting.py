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


def _adapter_base(name: str, version: Version) -> tuple[str, str | None]:
    """What the adapter goes on top of, and its revision. After a warm start that is the parent's export."""
    if version.parent:
        return f"{name}-v{version.parent}", None
    init = str(version.config["predictor"]["init"])
    base, _, revision = (init, "", "") if Path(init).is_absolute() else init.partition("@")
    return base, revision or None


def copy_adapter_alone(model: Path, copy: Path, name: str, version: Version) -> None:
    if not (model / ADAPTER_FOLDER).is_dir():
        fix = "export the whole model, or train with predictor.lora"
        raise InputError("this version was not trained with LoRA", place="--adapter", fix=fix)
    for file in (model / ADAPTER_FOLDER).iterdir():
        shutil.copyfile(file, copy / file.name)
    base, revision = _adapter_base(name, version)
    config = json.loads((copy / ADAPTER_CONFIG).read_bytes()) | {"base_model_name_or_path": base, "revision": revision}
    (copy / ADAPTER_CONFIG).write_text(json.dumps(config, indent=2, ensure_ascii=False), encoding="utf-8")
