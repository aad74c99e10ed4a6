"""Exporting a LoRA adapter alone. On any weights but those it was trained on, it loads and gives wrong results."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path

from stagetune.training.base.errors import InputError
from stagetune.training.base.hashing import digest_file
from stagetune.training.config.schema import Config
from stagetune.training.pipeline.card import ADAPTER_CONFIG, ADAPTER_FOLDER
from stagetune.training.registry.registry import Registry, State, Version
from stagetune.training.sources.hub import commit_in
from stagetune.training.sources.source import SCRATCH
from stagetune.training.store.keys import Input
from stagetune.training.store.store import Store

_WEIGHTS = (".safetensors", ".bin")


@dataclass(frozen=True)
class Base:
    name: str
    """A Hub id or a folder. For a version, the folder to export it into."""

    revision: str | None = None
    version: int | None = None


def copy_adapter_alone(model: Path, copy: Path, config: Config, version: Version) -> Base:
    if not (model / ADAPTER_FOLDER).is_dir():
        fix = "export the whole model, or train with predictor.lora"
        raise InputError("this version was not trained with LoRA", place="--adapter", fix=fix)
    base = _parent(config, version.parent) if version.parent else _starting_model(config, version)
    for file in (model / ADAPTER_FOLDER).iterdir():
        shutil.copyfile(file, copy / file.name)
    named = {"base_model_name_or_path": base.name, "revision": base.revision}
    settings = json.loads((copy / ADAPTER_CONFIG).read_bytes()) | named
    (copy / ADAPTER_CONFIG).write_text(json.dumps(settings, indent=2, ensure_ascii=False), encoding="utf-8")
    return base


def bases_of(state: State, leaving: list[int]) -> set[int]:
    """The versions that the adapters of those who stay go on top of."""
    staying = [version for version in state.retained if version.number not in leaving]
    return {it.parent for it in staying if it.parent and it.config.get("predictor", {}).get("lora")}


def _parent(config: Config, number: int) -> Base:
    state = Registry(Store(config.runtime).storage, config.name).state()
    if (parent := state.with_digest(state.versions[number].model.digest)) is None:
        raise _no_base(f"version {number}, which the store no longer has")
    # The plain name is that of a plain export, which may be of a refitted model, now or later.
    suffix = "-held-out" * hasattr(config.promote, "refit")
    return Base(f"{config.name}-v{parent.number}{suffix}", version=parent.number)


def _starting_model(config: Config, version: Version) -> Base:
    settings = version.config["predictor"]
    if (init := str(settings["init"])).startswith(SCRATCH) or settings.get("fresh"):
        raise _no_base("random weights, which were not kept")
    inputs = Store(config.runtime).artifacts.find(version.stages["finetune-predictor"]).cache_key.inputs
    start = inputs.get("init") or inputs.get("predictor") or Input(digest="")
    if not Path(init).is_absolute():
        return Base(init.partition("@")[0], commit_in(start.label))  # a branch or a tag may have moved since
    for name, digest in start.parts.items():
        file = Path(init, name)
        if name.endswith(_WEIGHTS) and not (file.is_file() and digest_file(file).startswith(digest)):
            raise _no_base(f"{file}, which has since changed or gone")
    return Base(init)


def _no_base(what: str) -> InputError:
    fix = "export the whole model, which has the adapter merged in"
    return InputError(f"this adapter was trained on top of {what}", place="--adapter", fix=fix)
