"""Finds the model that a user means (a model folder, or a registered version of a config), and its reports."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stagetune.training.base.errors import InputError
from stagetune.training.config.overrides import Overrides
from stagetune.training.config.schema import DEFAULT_RECIPE, Config
from stagetune.training.pipeline.card import CARD_FILE, read_card
from stagetune.training.pipeline.loading import ConfigSource, Recipes, file_of, load_config
from stagetune.training.pipeline.recipe import Recipe
from stagetune.training.pipeline.scores import Scores
from stagetune.training.pipeline.stage import REPORT
from stagetune.training.registry.registry import Refitted, Registry, State, Version
from stagetune.training.store import migration
from stagetune.training.store.artifacts import Artifacts, Manifest
from stagetune.training.store.records import DamagedError
from stagetune.training.store.store import Store


@dataclass(frozen=True)
class FoundModel:
    recipe: Recipe[Any]
    folder: Path
    config: Config | None = None
    version: Version | None = None

    refitted: Refitted | None = None
    """Set when `folder` is the version's refitted model."""

    warning: str | None = None

    @property
    def data(self) -> object:
        """The config's `data` section. An export's card has that of the config which trained it."""
        if self.config:
            return self.config.model_dump(mode="json").get("data")
        return (read_card(self.folder) or {}).get("version", {}).get("config", {}).get("data")


def locate_model(
    recipes: Recipes,
    model: ConfigSource,
    version: int | None = None,
    overrides: Overrides = None,
    held_out: bool = False,
) -> FoundModel:
    """A version is its refitted model, if it has one, unless `held_out` asks for the model that was judged."""
    path = file_of(model)
    if path is None or path.is_file():
        _, config = load_config(recipes, model, overrides)
        store = Store(config.runtime)
        registry = Registry(store.storage, config.name)
        chosen = registry.version(version)
        refitted = None if held_out else registry.state().refitted.get(chosen.number)
        return open_version(recipes[chosen.recipe], config, store, chosen, refitted)
    if not path.is_dir():
        raise InputError("there is no such config or model folder", place=str(model), fix="check the path")
    if version is not None or held_out:
        raise InputError("a model folder has no versions", place=str(model), fix="name the config instead")
    name = (read_card(path) or {}).get("recipe", DEFAULT_RECIPE)  # upstream's Kronos folders have no card
    if name not in recipes:
        raise InputError(f"this version has no recipe {name!r}", place=str(path / CARD_FILE), fix="upgrade Stagetune")
    return FoundModel(recipes[name], path)


def introduction(found: FoundModel) -> str:
    """One line on which model this is, and how good. An exported folder has its record in its card."""
    introduce = found.recipe.commentary.introduce
    record = found.version.model_dump() if found.version else (read_card(found.folder) or {}).get("version")
    if not record:
        return introduce(found.folder, None)
    record = migration.version(record)
    role = " (the starting model, not fine-tuned)" if record.get("is_initial") else ""
    if found.refitted or record.get("refitted"):
        role = " (refitted; the scores are the held-out model's)"
    is_scored = record.get("split") and not record["tested_on_seen"]
    scores = Scores.model_validate(record | {"targets": {}}) if is_scored else None
    return f"Using version {record['number']}{role}. {introduce(found.folder, scores)}".strip()


def open_version(
    recipe: Recipe[Any], config: Config, store: Store, version: Version, refitted: Refitted | None
) -> FoundModel:
    """A refitted model can be made again, so the loss of one stops nothing."""
    warning = None
    if refitted and refitted.model:
        try:
            return FoundModel(recipe, store.artifacts.folder(refitted.model), config, version, refitted)
        except DamagedError:
            warning = (
                f"The refitted model of version {version.number} is missing or damaged, so the held-out one stands in. "
                "A run with promote.refit=true makes the champion's again."
            )
    return FoundModel(recipe, store.artifacts.folder(version.model), config, version, warning=warning)


def reports_of(artifacts: Artifacts, name: str, state: State) -> dict[int, list[Manifest]]:
    """By retained version, newest first. A starting model has those of the model that failed to beat it.

    A report's manifest says whose it is, so nothing else has to.
    """
    manifests = (each for key in artifacts.keys(REPORT) for each in artifacts.generations(REPORT, key).values())
    own = [manifest for manifest in manifests if manifest and manifest.cache_key.settings.get("name") == name]
    own.sort(key=lambda manifest: manifest.created, reverse=True)
    reports = {}
    for version in state.retained:
        beaten = [past.challenger for past in state.judgements if past.champion == version.number]
        subject = beaten[0] if version.is_initial and beaten else version.number
        reports[version.number] = [report for report in own if report.cache_key.settings.get("version") == subject]
    return reports
