"""`models export`: a version as a folder that stands alone."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol, runtime_checkable

from stagetune.training.base.errors import InputError
from stagetune.training.base.hashing import digest_file
from stagetune.training.config.schema import Config
from stagetune.training.files.output import writing_folder
from stagetune.training.pipeline.card import ADAPTER_CONFIG, ADAPTER_FOLDER, CARD_FILE, read_card
from stagetune.training.pipeline.protection import protect_data, protect_place
from stagetune.training.registry.fingerprints import KeepsFingerprints, lineage_of, with_fingerprints, withhold
from stagetune.training.registry.locate import FoundModel
from stagetune.training.registry.registry import Registry, Version
from stagetune.training.sources.hub import commit_in
from stagetune.training.sources.source import SCRATCH
from stagetune.training.store.keys import Input
from stagetune.training.store.layout import LOG_FOLDER
from stagetune.training.store.storage import files_below
from stagetune.training.store.store import Store

_WEIGHTS = (".safetensors", ".bin")


@dataclass(frozen=True)
class Base:
    name: str
    """A Hub id or a folder. For a version, the folder to export it into."""

    revision: str | None = None
    version: int | None = None


@runtime_checkable
class FinishesExports(Protocol):
    def finish_export(self, model: Path, copy: Path, dtype: str | None, adapter: bool) -> None:
        """Changes the copy, which holds the model or its adapter."""


def export_model(
    found: FoundModel, target: Path, dtype: str | None = None, adapter: bool = False, fingerprints: bool = False
) -> Base | None:
    """A copy that outlives the store. It appears whole or not at all. For an adapter, returns what it goes on."""
    assert found.version is not None and found.config is not None
    protect_place(target, found.config)
    if not found.recipe.outputs.may_lie_among_data:
        source = found.folder / ADAPTER_FOLDER if adapter else found.folder
        protect_data([target / name for name in files_below(source)], found.data)
    if dtype and not isinstance(found.recipe, FinishesExports):
        cause = f"a {found.recipe.name} model is exported with the weights that it was calibrated and scored with"
        raise InputError(cause, place="--dtype", fix="leave the option out")
    if fingerprints and (adapter or not isinstance(found.recipe, KeepsFingerprints)):
        raise InputError("only a whole text model has them", place="--fingerprints", fix="leave the option out")
    base = None
    with writing_folder(target) as copy:
        if adapter:
            base = _copy_adapter(found.folder, copy, found.config, found.version)
        else:
            _copy_whole(found, copy, fingerprints)
        if isinstance(found.recipe, FinishesExports):
            found.recipe.finish_export(found.folder, copy, dtype, adapter)
    return base


def _copy_whole(found: FoundModel, copy: Path, keeps_fingerprints: bool) -> None:
    """With the version's lineage in its card."""
    assert found.version is not None and found.config is not None
    # Without the files' modes: safetensors writes weights that only their owner may read.
    without_logs = shutil.ignore_patterns(LOG_FOLDER)
    shutil.copytree(found.folder, copy, ignore=without_logs, copy_function=shutil.copyfile, dirs_exist_ok=True)
    lineage = found.version.model_dump(mode="json", exclude={"model", "stages"})
    lineage = {"name": found.config.name, **lineage, "refitted": found.refitted is not None}
    card = {**(read_card(copy) or {}), "version": lineage}
    if isinstance(found.recipe, KeepsFingerprints):
        file, store = copy / found.recipe.fingerprints_file, Store(found.config.runtime)
        ancestors = lineage_of(found.version, Registry(store.storage, found.config.name), store.artifacts)
        with TemporaryDirectory() as scratch:
            whole = with_fingerprints(found.recipe, found.folder, ancestors, Path(scratch, "model"))
            shutil.copyfile(whole / file.name, file)
        if not keeps_fingerprints:
            del lineage["data_digest"]  # it would confirm a guess at the files
            withhold(file, card)
    (copy / CARD_FILE).write_text(json.dumps(card, indent=1, ensure_ascii=False), encoding="utf-8")


def _copy_adapter(model: Path, copy: Path, config: Config, version: Version) -> Base:
    """On any weights but those it was trained on, a LoRA adapter loads and gives wrong results."""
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
