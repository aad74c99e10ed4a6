"""Finds the model that a user means: a model folder, or a registered version of a config."""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from stagetune.training.base.errors import InputError
from stagetune.training.config.overrides import Overrides
from stagetune.training.config.schema import Config
from stagetune.training.files.output import writing_folder
from stagetune.training.pipeline.card import ADAPTER_FOLDER, CARD_FILE, read_card
from stagetune.training.pipeline.loading import Recipes, load_config
from stagetune.training.pipeline.protection import protect_data, protect_place
from stagetune.training.pipeline.recipe import Recipe
from stagetune.training.pipeline.scores import Scores
from stagetune.training.pipeline.stage import VALIDATE, VALIDATE_INITIAL
from stagetune.training.registry.adapters import Base, copy_adapter_alone
from stagetune.training.registry.ancestry import KeepsFingerprints, lineage_of
from stagetune.training.registry.exporting import ExportOptions, FinishesExports
from stagetune.training.registry.registry import Refitted, Registry, Version
from stagetune.training.registry.withholding import withhold
from stagetune.training.store.layout import LOG_FOLDER
from stagetune.training.store.records import DamagedError
from stagetune.training.store.storage import files_below
from stagetune.training.store.store import Store


@dataclass(frozen=True)
class FoundModel:
    recipe: Recipe[Any]
    folder: Path
    config: Config | None = None
    version: Version | None = None

    refitted: Refitted | None = None
    """Set when `folder` is the version's refitted copy."""

    warning: str | None = None

    @property
    def data(self) -> object:
        """The config's `data` section. An export's card has that of the config which trained it."""
        if self.config:
            return self.config.model_dump(mode="json").get("data")
        return (read_card(self.folder) or {}).get("version", {}).get("config", {}).get("data")


def locate_model(
    recipes: Recipes, model: str | Path, version: int | None = None, overrides: Overrides = None, held_out: bool = False
) -> FoundModel:
    """A version is its refitted copy, if it has one, unless `held_out` asks for the model that was judged."""
    path = Path(model).expanduser()
    if path.is_file():
        _, config = load_config(recipes, path, overrides)
        store = Store(config.runtime)
        registry = Registry(store.storage, config.name)
        chosen = registry.version(version)
        copy = None if held_out else registry.state().refitted.get(chosen.number)
        return open_version(recipes[chosen.recipe], config, store, chosen, copy)
    if not path.is_dir():
        raise InputError("there is no such config or model folder", place=str(model), fix="check the path")
    if version is not None or held_out:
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
    if found.refitted or record.get("refitted"):
        role = " (refitted; the scores are its held-out twin's)"
    scores = Scores.model_validate(record) if record.get("split") else _stored_scores(found)
    if found.recipe.was_tested_on_seen(record["config"], record["facts"]):
        scores = None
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


def open_version(
    recipe: Recipe[Any], config: Config, store: Store, version: Version, copy: Refitted | None
) -> FoundModel:
    """A copy can be made again, so the loss of one stops nothing."""
    artifacts, warning = store.artifacts, None
    if copy and copy.model:
        try:
            return FoundModel(recipe, artifacts.open(artifacts.find(copy.model)), config, version, copy)
        except DamagedError:
            warning = (
                f"The refitted copy of version {version.number} is missing or damaged, so its held-out twin stands in. "
                "A run with promote.refit=true makes the champion's again."
            )
    return FoundModel(recipe, artifacts.open(artifacts.find(version.model)), config, version, warning=warning)


def export_model(
    found: FoundModel, target: Path, dtype: str | None = None, adapter: bool = False, fingerprints: bool = False
) -> Base | None:
    """A copy that outlives the store. It appears whole or not at all. For an adapter, returns what it goes on."""
    assert found.version is not None and found.config is not None
    protect_place(target, found.config)
    if not found.recipe.skips_own_outputs:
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
            base = copy_adapter_alone(found.folder, copy, found.config, found.version)
        else:
            _copy_whole(found, copy, fingerprints)
        if isinstance(found.recipe, FinishesExports):
            found.recipe.finish_export(found.folder, copy, ExportOptions(dtype, adapter))
    return base


def _copy_whole(found: FoundModel, copy: Path, with_fingerprints: bool) -> None:
    """With the version's lineage in its card."""
    assert found.version is not None and found.config is not None
    # Without the files' modes: safetensors writes weights that only their owner may read.
    without_logs = shutil.ignore_patterns(LOG_FOLDER)
    shutil.copytree(found.folder, copy, ignore=without_logs, copy_function=shutil.copyfile, dirs_exist_ok=True)
    lineage = found.version.model_dump(mode="json", exclude={"model", "stages"})
    lineage = {"name": found.config.name, **lineage, "refitted": found.refitted is not None}
    card = {**(read_card(copy) or {}), "version": lineage}
    if isinstance(found.recipe, KeepsFingerprints):
        if not (file := copy / found.recipe.fingerprints_file).is_file():  # stored before models had them
            store = Store(found.config.runtime)
            ancestors = lineage_of(found.version, Registry(store.storage, found.config.name).state(), store.artifacts)
            with TemporaryDirectory() as scratch:
                rebuilt = found.recipe.with_fingerprints(found.folder, ancestors, Path(scratch, "model"))
                shutil.copyfile(rebuilt / file.name, file)
        if not with_fingerprints:
            del lineage["data_digest"]  # it would confirm a guess at the files
            withhold(file, card)
    (copy / CARD_FILE).write_text(json.dumps(card, indent=1, ensure_ascii=False), encoding="utf-8")
