"""The registered versions that a run starts from and competes with, as they stood when it began."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from stagetune.training.base.errors import InputError
from stagetune.training.base.hashing import digest_json
from stagetune.training.config.schema import Config
from stagetune.training.pipeline.plan import Plan
from stagetune.training.pipeline.recipe import Finished, Served
from stagetune.training.pipeline.stage import CACHE_DATA
from stagetune.training.registry.ancestry import KeepsFingerprints, lineage_of, rival_of
from stagetune.training.registry.registry import Change, Parent, Registry, State, Version
from stagetune.training.sources.source import Source
from stagetune.training.store.artifacts import Manifest, Ref
from stagetune.training.store.records import DamagedError


class VersionLost(DamagedError):
    """The champion or the parent cannot be read. A run sets it aside, and goes on without it."""

    number: int


class Incumbents:
    def __init__(self, plan: Plan, config_file: str | Path | None = None) -> None:
        """Writes nothing."""
        self._plan = plan
        self.config_file = Path(config_file).expanduser().resolve() if config_file else None
        self.registry = Registry(plan.store.storage, plan.config.name)
        state = self.registry.state()
        self._check_recipe(state)
        self.champion = state.champion
        self.parent = self._parent(state)

    def model_of(self, version: Version) -> Source:
        def folder() -> Path:
            recipe, artifacts = self._plan.recipe, self._plan.store.artifacts
            with _needing(version):
                stored = artifacts.open(artifacts.find(version.model))
            if not isinstance(recipe, KeepsFingerprints) or (stored / recipe.fingerprints_file).is_file():
                return stored
            scratch = self._plan.cache / "models" / digest_json(str(stored))[:24]
            return recipe.with_fingerprints(stored, lineage_of(version, self.registry.state(), artifacts), scratch)

        return Source(version.model.digest, label=f"version {version.number}", folder=folder)

    def screened_against(self, model: Manifest) -> Source | None:
        """The contender that may have learnt from held-out samples that `model` has not."""
        recipe, artifacts = self._plan.recipe, self._plan.store.artifacts
        if not (self.champion and isinstance(recipe, KeepsFingerprints)):
            return None
        rival = rival_of(model, self.champion, self.registry.state(), artifacts, recipe.fingerprints_file)
        return self.model_of(rival) if rival else None

    def config_of(self, version: Version, data_keys: Collection[str]) -> Config:
        """The settings that it was trained with, on this run's hardware. Of `data`, only these keys are its own."""
        kind, now = type(self._plan.config), self._plan.config.model_dump(mode="json")
        settings = version.config | {key: now[key] for key in ("runtime", "retention", "precision")}
        settings["data"] = {key: value for key, value in now["data"].items() if key not in data_keys}
        settings["data"] |= {key: value for key, value in version.config["data"].items() if key in data_keys}
        try:
            return kind.model_validate(settings)
        except ValidationError:  # its starting model has gone, and with it the sign of its family
            source = self.model_of(version)
            assert source.folder is not None
            return kind.model_validate(settings | {"predictor": settings["predictor"] | {"init": str(source.folder())}})

    def objection(self, run: Finished[Any]) -> str | None:
        """Why this run may not change what is served, as things stand now."""
        state, artifacts = self.registry.state(), self._plan.store.artifacts
        if (version := state.served) is None:
            return None
        copy = state.refitted.get(version.number)
        # A starting model's record has no data, but that of the model that failed to beat it has.
        same_data = (it for it in state.retained if it.data_digest == version.data_digest)
        data = next((it.stages[CACHE_DATA] for it in same_data if CACHE_DATA in it.stages), None)

        def whole(ref: Ref | None) -> Manifest | None:
            with suppress(DamagedError):
                return artifacts.find(ref) if ref else None
            return None

        if (held_out := whole(version.model)) is None:
            return None
        served = Served(held_out, whole(copy.model if copy else None) or held_out, whole(data), version.config)
        return run.plan.recipe.objection(run, served)

    def commit(self) -> None:
        """Records a warm start's parent, so that a rerun on the same data does not start from its own result."""
        self.registry.change(self._record_parent)

    def check_champion(self) -> None:
        """Its scores may be cached although its files are gone, and then it must not keep a sound model out."""
        if self.champion:
            with _needing(self.champion):
                self._plan.store.artifacts.find(self.champion.model)

    def set_aside(self, number: int) -> str:
        """Takes a damaged version out of the incumbents, and returns a warning that says so."""
        self.registry.change(lambda state: None if number in state.lost else Change(lost=number))
        state = self.registry.state()
        self.champion, self.parent = state.champion, self._parent(state)
        self.commit()
        rival = f"version {self.champion.number} as the champion" if self.champion else "no champion"
        return (
            f"Version {number} is missing or damaged, so it was set aside and this run went on with {rival}. "
            f"If you restore its files, `stagetune models promote CONFIG {number}` brings it back."
        )

    def _check_recipe(self, state: State) -> None:
        first, recipe = state.versions.get(1), self._plan.recipe
        if first and first.recipe not in (recipe.name, recipe.stored_name):
            raise InputError(
                f"{self._plan.config.name!r} already has {first.recipe} models in this store",
                place="name",
                fix=f"give this {recipe.name} config another name",
            )

    def _parent(self, state: State) -> Version | None:
        if not self._plan.config.warm_start:
            return None
        parent = state.champion
        if self._plan.data_digest in state.parents:
            number = state.parents[self._plan.data_digest]
            parent = None if number is None else state.versions[number]
        return parent if parent and self._plan.recipe.can_continue(self._plan.config, parent.config) else None

    def _record_parent(self, state: State) -> Change | None:
        digest = self._plan.data_digest
        if not self._plan.config.warm_start or digest in state.parents:
            return None
        return Change(parent=Parent(data_digest=digest, version=self.parent.number if self.parent else None))


@contextmanager
def _needing(version: Version) -> Iterator[None]:
    try:
        yield
    except DamagedError as error:
        lost = VersionLost(f"version {version.number} is missing or damaged", place=error.place, fix=error.fix)
        lost.number = version.number
        raise lost from None
