"""A config's stages with their sources resolved, and for each one: is it done, and if not, why not?"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from stagetune.training.pipeline import hardware
from stagetune.training.pipeline.config.schema import Config
from stagetune.training.pipeline.config.select import select
from stagetune.training.pipeline.errors import InputError
from stagetune.training.pipeline.hashing import digest_json
from stagetune.training.pipeline.keys import Ingredients, Input, describe_change, setting_changes
from stagetune.training.pipeline.outcome import Outcome
from stagetune.training.pipeline.recipe import Recipe
from stagetune.training.pipeline.sources.resolver import Resolver
from stagetune.training.pipeline.sources.source import Source
from stagetune.training.pipeline.stage import PROBE, PROMOTE, PRUNE, VALIDATE, VALIDATE_CHAMPION, Stage
from stagetune.training.registry.registry import Event, Parent, Registry, State, Version
from stagetune.training.store.artifacts import Manifest, Ref
from stagetune.training.store.runs import Runs
from stagetune.training.store.store import Store

EVERY_TIME = "runs every time"
PROBE_NOT_NEEDED = "runtime.micro_batch is set"


@dataclass(frozen=True)
class Assessment:
    manifest: Manifest | None
    """The stored result, if it can be used."""

    reason: str
    next_generation: int


class Plan:
    def __init__(self, recipe: Recipe[Any], config: Config, *, committed: bool = False) -> None:
        """A plan that is `committed` to running creates the store and records its warm-start parent."""
        self.recipe = recipe
        self.config = config
        self.store = Store(config.runtime)
        self.registry = Registry(self.store.storage, config.name)
        self.runs = Runs(self.store.storage, config.name)
        self.cache = self.store.cache / "names" / config.name
        self._check_recipe()

        resolver = Resolver(self.cache / "digests.json", self.store.owns)
        data = recipe.data(config, resolver)
        self.data_digest = digest_json({role: source.digest for role, source in data.items()})
        self.champion = self.registry.state().champion
        self.parent = self._parent()
        stages = recipe.stages(config, data, resolver, self._source(self.parent) if self.parent else None)
        self.stages = {stage.name: stage for stage in stages}
        if self.champion:
            validate = self.stages[VALIDATE]
            inputs = {**validate.inputs, "model": self._source(self.champion)}
            self.stages[VALIDATE_CHAMPION] = replace(validate, name=VALIDATE_CHAMPION, inputs=inputs)

        self._previous: dict[str, Ref] = {}
        for record in self.runs.newest_first():
            self._previous = record.stages | self._previous
        if committed:
            self.store.create()
            self.registry.change(self._record_parent)
        if self.store.exists:
            resolver.remember()

    def model_stage(self, validate: str = VALIDATE) -> str:
        return str(self.stages[validate].inputs["model"])

    def is_skipped(self, stage: Stage) -> bool:
        return stage.name == PROBE and self.config.runtime.micro_batch != "auto"

    def settings(self, stage: Stage) -> dict[str, Any]:
        return select(self.config, stage.reads) | (
            hardware.describe(self.config.runtime) if stage.name == PROBE else {}
        )

    def ingredients(self, stage: Stage, done: Mapping[str, Manifest]) -> Ingredients:
        inputs = {
            role: Input(digest=done[given].digest)
            if isinstance(given, str)
            else Input(digest=given.digest, label=given.label, parts=dict(given.parts))
            for role, given in stage.inputs.items()
        }
        return Ingredients(kind=stage.kind, version=stage.version, settings=self.settings(stage), inputs=inputs)

    def assess(self, stage: Stage, ingredients: Ingredients) -> Assessment:
        found = self.store.artifacts.lookup(ingredients.kind, ingredients.key)
        previous = self._previous.get(stage.name)
        same_as_before = previous is not None and previous.key == ingredients.key
        if found.manifest:
            reason = "nothing it reads has changed" if same_as_before else "already done with the same inputs"
        elif found.problem:
            reason = found.problem
        elif same_as_before:
            reason = "its artifact is missing"
        elif before := self._previous_ingredients(stage):
            reason = describe_change(before, ingredients)
        else:
            reason = "not done before" if previous is None else "its inputs changed"
        return Assessment(found.manifest, reason, found.next_generation)

    def preview(self) -> list[Outcome]:
        """What a run would do now."""
        done: dict[str, Manifest] = {}
        outcomes = [self._preview(stage, done) for stage in self.stages.values()]
        return outcomes + [Outcome(name=name, status="pending", reason=EVERY_TIME) for name in (PROMOTE, PRUNE)]

    def _preview(self, stage: Stage, done: dict[str, Manifest]) -> Outcome:
        if self.is_skipped(stage):
            return Outcome(name=stage.name, status="cached", reason=f"not needed: {PROBE_NOT_NEEDED}")
        if waiting := [given for given in stage.inputs.values() if isinstance(given, str) and given not in done]:
            before = self._previous_ingredients(stage)
            changes = setting_changes(before.settings, self.settings(stage)) if before else []
            follows = f"follows {waiting[-1]}, if that comes out different"
            reason = "; ".join(changes) or (follows if stage.name in self._previous else "not done before")
            return Outcome(name=stage.name, status="pending", reason=reason)
        ingredients = self.ingredients(stage, done)
        found = self.assess(stage, ingredients)
        if found.manifest is None:
            return Outcome(name=stage.name, status="pending", reason=found.reason, key=ingredients.key)
        done[stage.name] = found.manifest
        return self.outcome(stage, found.manifest, "cached", found.reason)

    def outcome(self, stage: Stage, manifest: Manifest, status: Any, reason: str) -> Outcome:
        return Outcome(
            name=stage.name,
            status=status,
            reason=reason,
            key=manifest.key,
            path=self.store.storage.address(manifest.folder),
            summary=manifest.notes.get("summary"),
        )

    def _previous_ingredients(self, stage: Stage) -> Ingredients | None:
        previous = self._previous.get(stage.name)
        manifests = self.store.artifacts.generations(previous.kind, previous.key).values() if previous else ()
        return next((manifest.ingredients for manifest in manifests if manifest), None)

    def _check_recipe(self) -> None:
        first = self.registry.state().versions.get(1)
        if first and first.recipe != self.recipe.name:
            raise InputError(
                f"{self.config.name!r} already has {first.recipe} models in this store",
                place="name",
                fix=f"give this {self.recipe.name} config another name",
            )

    def _parent(self) -> Version | None:
        if not self.config.warm_start:
            return None
        state = self.registry.state()
        if self.data_digest in state.parents:
            number = state.parents[self.data_digest]
            return None if number is None else state.versions[number]
        return state.champion

    def _record_parent(self, state: State) -> Event | None:
        if not self.config.warm_start or self.data_digest in state.parents:
            return None
        return Event(parent=Parent(data_digest=self.data_digest, version=self.parent.number if self.parent else None))

    def _source(self, version: Version) -> Source:
        def folder() -> Path:
            return self.store.artifacts.open(self.store.artifacts.find(version.model))

        return Source(version.model.digest, label=f"version {version.number}", folder=folder)
