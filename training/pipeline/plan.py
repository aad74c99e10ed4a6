"""A config with its sources resolved, and for each of its stages: is it done, and if not, why not?"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from stagetune.training.base.hashing import digest_json
from stagetune.training.config import hardware
from stagetune.training.config.schema import Config
from stagetune.training.config.select import select
from stagetune.training.pipeline.outcome import Outcome, Status
from stagetune.training.pipeline.parts import Findings, Finished
from stagetune.training.pipeline.recipe import Recipe
from stagetune.training.pipeline.runs import Runs
from stagetune.training.pipeline.stage import PROBE, VALIDATE, Stage, Stages
from stagetune.training.sources.resolver import Resolver
from stagetune.training.sources.source import Source
from stagetune.training.store.artifacts import Manifest, Ref
from stagetune.training.store.keys import CacheKey, Input, describe_change, setting_changes
from stagetune.training.store.store import Store


@dataclass(frozen=True)
class Assessment:
    manifest: Manifest | None
    """The stored result, if it can be used."""

    reason: str
    next_generation: int
    changes: list[str]


class Plan:
    def __init__(self, recipe: Recipe[Any], config: Config) -> None:
        """Writes nothing, and knows nothing of the registry."""
        self.recipe = recipe
        self.store = Store(config.runtime)
        self.runs = Runs(self.store.storage, config.name)
        self.cache = self.store.cache_of(config.name)
        self.resolver = Resolver(self.cache / "digests.json", self.store.owns)
        self.config = self.completed(config)
        self._findings: dict[Ref, Findings] = {}
        self._previous: dict[str, Ref] = {}
        self.told: set[str] = set()
        for record in self.runs.newest_first():
            self._previous = record.stages | self._previous
            self.told.update(record.told if record.finished and not record.error else ())

    def completed(self, config: Config) -> Config:
        completed: Config = self.recipe.completed(config, self.resolver)
        return completed

    @cached_property
    def data(self) -> dict[str, Source]:
        return self.recipe.data(self.config, self.resolver)

    @cached_property
    def data_digest(self) -> str:
        return digest_json({role: source.digest for role, source in self.data.items()})

    def stages(self, parent: Source | None) -> Stages:
        """`parent` is the model folder that a warm start continues from."""
        return self.recipe.stages(self.config, self.data, self.resolver, parent)

    def finished(self, stages: Stages, manifests: Mapping[str, Manifest]) -> Finished[Any]:
        return Finished(self.config, self.store, stages, manifests)

    def findings(self, run: Finished[Any]) -> Findings:
        """They are slow to draw, and both a new version and its report need them."""
        scores = run.manifests[VALIDATE].ref
        if scores not in self._findings:
            self._findings[scores] = self.recipe.findings(run)
        return self._findings[scores]

    def commit(self) -> None:
        """Before a run: creates the store, and remembers the sources' digests."""
        self.store.create()
        self.resolver.remember()

    def settings(self, stage: Stage) -> dict[str, Any]:
        settings = select(stage.config or self.config, stage.reads)
        if ":" in self.config.recipe:  # two users' recipes may read the same keys and files
            settings["recipe"] = self.config.recipe
        return settings | hardware.describe(self.config.runtime) if stage.name == PROBE else settings

    def key(self, stage: Stage, done: Mapping[str, Manifest]) -> CacheKey:
        inputs = {
            role: Input(digest=done[given].digest)
            if isinstance(given, str)
            else Input(digest=given.digest, label=given.label, parts=dict(given.parts))
            for role, given in stage.inputs.items()
        }
        return CacheKey(kind=stage.kind, version=stage.version, settings=self.settings(stage), inputs=inputs)

    def assess(self, stage: Stage, key: CacheKey) -> Assessment:
        found = self.store.artifacts.lookup(key.kind, key.digest)
        previous = self._previous.get(stage.name)
        same_as_before = previous is not None and previous.key == key.digest
        changes: list[str] = []
        if found.manifest:
            reason = "nothing it reads has changed" if same_as_before else "already done with the same inputs"
        elif found.problem:
            reason = found.problem
        elif same_as_before:
            reason = "its artifact is missing"
        elif before := self._previous_key(stage):
            reason, changes = describe_change(before, key)
        else:
            reason = "not done before" if previous is None else "its inputs changed"
        return Assessment(found.manifest, reason, found.next_generation, changes)

    def why_pending(self, stage: Stage, waits_for: str) -> str:
        """For a stage whose key cannot be known until an earlier one has run."""
        before = self._previous_key(stage)
        changes = setting_changes(before.settings, self.settings(stage)) if before else []
        follows = f"follows {waits_for}, if that comes out different"
        return "; ".join(changes) or (follows if stage.name in self._previous else "not done before")

    def outcome(self, stage: Stage, manifest: Manifest, status: Status, reason: str) -> Outcome:
        return Outcome(
            name=stage.name,
            status=status,
            reason=reason,
            key=manifest.key,
            path=self.store.storage.address(manifest.folder),
            summary=manifest.notes.get("summary"),
        )

    def _previous_key(self, stage: Stage) -> CacheKey | None:
        previous = self._previous.get(stage.name)
        manifests = self.store.artifacts.generations(previous.kind, previous.key).values() if previous else ()
        return next((manifest.cache_key for manifest in manifests if manifest), None)
