"""The registered versions that a run starts from and competes with, as they stood when it began."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from stagetune.training.base.errors import InputError
from stagetune.training.base.hashing import digest_json
from stagetune.training.config.schema import Config
from stagetune.training.pipeline.loading import ConfigSource, file_of
from stagetune.training.pipeline.parts import Finished, Served
from stagetune.training.pipeline.plan import Plan
from stagetune.training.pipeline.stage import CACHE_DATA
from stagetune.training.registry.fingerprints import KeepsFingerprints, lineage_of, screened_against, with_fingerprints
from stagetune.training.registry.registry import Change, Parent, Registry, State, Version
from stagetune.training.sources.source import Source
from stagetune.training.store.artifacts import Manifest, Ref
from stagetune.training.store.records import DamagedError


class VersionLost(DamagedError):
    """The champion or the parent cannot be read. A run sets it aside, and goes on without it."""

    number: int


class Incumbents:
    def __init__(self, plan: Plan, config: ConfigSource | None = None) -> None:
        """Writes nothing."""
        self.plan = plan
        file = file_of(config) if config else None
        self.config_file = file.resolve() if file else None
        self.registry = Registry(plan.store.storage, plan.config.name)
        state = self.registry.state()
        self._check_recipe(state)
        self.champion = state.champion
        self.parent = self._parent(state)

    def model_of(self, version: Version) -> Source:
        artifacts = self.plan.store.artifacts

        def folder() -> Path:
            with _needing(version):
                stored = artifacts.folder(version.model)
            scratch = self.plan.cache / "models" / digest_json(str(stored))[:24]
            return with_fingerprints(self.plan.recipe, stored, lineage_of(version, self.registry, artifacts), scratch)

        return Source(version.model.digest, label=f"version {version.number}", folder=folder)

    def screened_against(self, model: Manifest) -> Source | None:
        """The contender that may have learnt from held-out samples that `model` has not."""
        recipe, artifacts = self.plan.recipe, self.plan.store.artifacts
        if not (self.champion and isinstance(recipe, KeepsFingerprints)):
            return None
        other = screened_against(model, self.champion, self.registry.state(), artifacts, recipe.fingerprints_file)
        return self.model_of(other) if other else None

    def config_of(self, version: Version, data_keys: Collection[str]) -> Config:
        """The settings that it was trained with, on this run's hardware. Of `data`, only these keys are its own."""
        kind, now = type(self.plan.config), self.plan.config.model_dump(mode="json")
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
        state, artifacts = self.registry.state(), self.plan.store.artifacts
        if (version := state.served) is None:
            return None
        refitted = state.refitted.get(version.number)
        # A starting model's record has no data, but that of the model that failed to beat it has.
        same_data = (it for it in state.retained if it.data_digest == version.data_digest)
        data = next((it.stages[CACHE_DATA] for it in same_data if CACHE_DATA in it.stages), None)

        def whole(ref: Ref | None) -> Manifest | None:
            with suppress(DamagedError):
                return artifacts.find(ref) if ref else None
            return None

        if (held_out := whole(version.model)) is None:
            return None
        served = Served(held_out, whole(refitted.model if refitted else None) or held_out, whole(data), version.config)
        return self.plan.recipe.succession.objection(run, served)

    def commit(self) -> None:
        """Records a warm start's parent, so that a rerun on the same data does not start from its own result."""
        self.registry.change(self._record_parent)

    def check_champion(self) -> None:
        """Its scores may be cached although its files are gone, and then it must not keep a sound model out."""
        if self.champion:
            with _needing(self.champion):
                self.plan.store.artifacts.find(self.champion.model)

    def set_aside(self, number: int) -> str:
        """Goes on without a damaged version, and returns a warning that says so."""
        self.registry.change(lambda state: None if number in state.lost else Change(lost=number))
        state = self.registry.state()
        self.champion, self.parent = state.champion, self._parent(state)
        self.commit()
        champion = f"version {self.champion.number} as the champion" if self.champion else "no champion"
        return (
            f"Version {number} is missing or damaged, so it was set aside and this run went on with {champion}. "
            f"If you restore its files, `stagetune models promote CONFIG {number}` brings it back."
        )

    def _check_recipe(self, state: State) -> None:
        first, recipe = state.versions.get(1), self.plan.recipe
        if first and first.recipe != recipe.name:
            raise InputError(
                f"{self.plan.config.name!r} already has {first.recipe} models in this store",
                place="name",
                fix=f"give this {recipe.name} config another name",
            )

    def _parent(self, state: State) -> Version | None:
        if not self.plan.config.warm_start:
            return None
        parent = state.champion
        if self.plan.data_digest in state.parents:
            number = state.parents[self.plan.data_digest]
            parent = None if number is None else state.versions[number]
        can_continue = parent and self.plan.recipe.succession.can_continue(self.plan.config, parent.config)
        return parent if can_continue else None

    def _record_parent(self, state: State) -> Change | None:
        digest = self.plan.data_digest
        if not self.plan.config.warm_start or digest in state.parents:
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


def check_name_clash(plan: Plan, incumbents: Incumbents, data: Manifest) -> str | None:
    """Refuses data with nothing in common with any version's, if another config that still exists made them all.

    Two configs with one name share its versions, which is meant only if they are about the same data.
    So a project may be moved or copied, and its data may drift or be replaced. Returns a warning if no symbol is left.
    """
    versions = [version for version in reversed(incumbents.registry.state().retained) if CACHE_DATA in version.stages]
    if any(version.stages[CACHE_DATA].digest == data.digest for version in versions):
        return None

    def earlier() -> Iterator[set[str]]:
        for version in versions:
            with suppress(DamagedError, FileNotFoundError, ValueError, KeyError):
                yield _topics(plan, plan.store.artifacts.find(version.stages[CACHE_DATA]))

    own, compared = _topics(plan, data), False
    for theirs in earlier():
        if own & theirs:
            return None
        compared = True
    if not compared:
        return None

    name, ours, topic = plan.config.name, incumbents.config_file, plan.recipe.succession.topic
    files = [Path(version.config_file) for version in versions if version.config_file]
    files = [file for file in files if not (ours and _was_copied(plan, ours, file))]
    # Without symbols to go by, new data is no sign of a slip, unless the name merely follows from the file's.
    others = (file for file in files if ours and file.is_file() and (topic or file.stem == ours.stem == name))
    if ours not in files and (other := next(others, None)):
        raise InputError(
            f"{name!r} in this store belongs to {other}, whose data has no {topic or 'file'} in common with this",
            place="name",
            fix="give this config a `name:` of its own. If it takes over from that one, move that file away",
        )
    if topic is None:
        return None
    return (
        f"No {topic} in this data was in that of any earlier version of {name!r}, yet they compete for one champion. "
        "If it is another project, give it a `name:` of its own."
    )


def _was_copied(plan: Plan, ours: Path, theirs: Path) -> bool:
    """Whether the store came along with our config's folder, and theirs still has the original."""
    store = Path(plan.config.runtime.store)
    if theirs.parent == ours.parent or not store.is_relative_to(ours.parent):
        return False
    original = theirs.parent / store.relative_to(ours.parent)
    return original.is_dir() and not original.samefile(store)


def _topics(plan: Plan, data: Manifest) -> set[str]:
    if plan.recipe.succession.topic:  # one small file, where `open` would fetch and check all the data
        return plan.recipe.succession.topics(lambda name: plan.store.storage.read(f"{data.folder}/{name}"))
    return {digest for given in data.cache_key.inputs.values() for digest in given.parts.values()}
