"""Finds the model that a user means: a model folder, or a registered version of a config."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stagetune.training.files.output import protect_place, writing_folder
from stagetune.training.pipeline.card import CARD_FILE, read_card
from stagetune.training.pipeline.config.loading import Recipes, load_config
from stagetune.training.pipeline.config.overrides import Overrides
from stagetune.training.pipeline.config.schema import Config
from stagetune.training.pipeline.errors import InputError
from stagetune.training.pipeline.job import LOG_FOLDER
from stagetune.training.pipeline.recipe import Recipe
from stagetune.training.pipeline.scores import Scores
from stagetune.training.pipeline.stage import VALIDATE, VALIDATE_INITIAL
from stagetune.training.registry.exporting import ExportOptions, FinishesExports, adapter_base, copy_adapter_alone
from stagetune.training.registry.registry import Registry, Version
from stagetune.training.store.records import DamagedError
from stagetune.training.store.store import Store


@dataclass(frozen=True)
class FoundModel:
    recipe: Recipe[Any]
    folder: Path
    config: Config | None = None
    version: Version | None = None


def locate_model(
    recipes: Recipes, model: str | Path, version: int | None = None, overrides: Overrides = None
) -> FoundModel:
    path = Path(model).expanduser()
    if path.is_file():
        _, config = load_config(recipes, path, overrides)
        store = Store(config.runtime)
        chosen = Registry(store.storage, config.name).version(version)
        return FoundModel(
            recipes[chosen.recipe], store.artifacts.open(store.artifacts.find(chosen.model)), config, chosen
        )
    if not path.is_dir():
        raise InputError("there is no such config or model folder", place=str(model), fix="check the path")
    if version is not None:
        raise InputError("a model folder has no versions", place=str(model), fix="name the config instead")
    name = (read_card(path) or {}).get("recipe", "kronos")  # upstream's Kronos folders have no card
    if name not in recipes:
        raise InputError(f"this version has no recipe {name!r}", place=str(path / CARD_FILE), fix="upgrade Stagetune")
    return FoundModel(recipes[name], path.absolute())


def introduction(found: FoundModel) -> str:
    """One line on which model this is, and how good. An exported folder has its record in its card."""
    record = found.version.model_dump() if found.version else (read_card(found.folder) or {}).get("version")
    if not record:
        return found.recipe.introduce(found.folder, None)
    role = " (the starting model, not fine-tuned)" if record.get("is_initial") else ""
    scores = Scores.model_validate(record) if record.get("split") else _stored_scores(found)
    return f"Using version {record['number']}{role}. {found.recipe.introduce(found.folder, scores)}".strip()


def _stored_scores(found: FoundModel) -> Scores | None:
    """For a version whose record has no verdict."""
    if found.config is None or found.version is None:
        return None
    artifacts, stages = Store(found.config.runtime).artifacts, found.version.stages
    try:
        return Scores.read(artifacts.open(artifacts.find(stages.get(VALIDATE) or stages[VALIDATE_INITIAL])))
    except DamagedError:
        return None


def export_model(found: FoundModel, target: Path, dtype: str | None = None, adapter: bool = False) -> None:
    """A copy that outlives the store, with the version's lineage in its card. It appears whole or not at all."""
    assert found.version is not None and found.config is not None
    protect_place(target, found.config)
    if dtype and not isinstance(found.recipe, FinishesExports):
        cause = f"a {found.recipe.name} model is exported with the weights that it was calibrated and scored with"
        raise InputError(cause, place="--dtype", fix="leave the option out")
    with writing_folder(target) as copy:
        if adapter:
            copy_adapter_alone(found.folder, copy, adapter_base(found.config.name, found.version))
        else:
            # Without the files' modes: safetensors writes weights that only their owner may read.
            without_logs = shutil.ignore_patterns(LOG_FOLDER)
            shutil.copytree(found.folder, copy, ignore=without_logs, copy_function=shutil.copyfile, dirs_exist_ok=True)
            lineage = {"name": found.config.name, **found.version.model_dump(mode="json", exclude={"model", "stages"})}
            card = {**(read_card(copy) or {}), "version": lineage}
            (copy / CARD_FILE).write_text(json.dumps(card, indent=1, ensure_ascii=False), encoding="utf-8")
        if isinstance(found.recipe, FinishesExports):
            found.recipe.finish_export(found.folder, copy, ExportOptions(dtype, adapter))
