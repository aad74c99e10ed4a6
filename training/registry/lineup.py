"""The registered versions that a run starts from and competes with, as they stood when it began."""

from pathlib import Path

from stagetune.training.pipeline.errors import InputError
from stagetune.training.pipeline.plan import Plan
from stagetune.training.pipeline.sources.source import Source
from stagetune.training.registry.registry import Change, Parent, Registry, State, Version


class Lineup:
    def __init__(self, plan: Plan) -> None:
        """Writes nothing."""
        self._plan = plan
        self.registry = Registry(plan.store.storage, plan.config.name)
        state = self.registry.state()
        self._check_recipe(state)
        self.champion = state.champion
        self.parent = self._parent(state)

    def model_of(self, version: Version) -> Source:
        def folder() -> Path:
            artifacts = self._plan.store.artifacts
            return artifacts.open(artifacts.find(version.model))

        return Source(version.model.digest, label=f"version {version.number}", folder=folder)

    def commit(self) -> None:
        """Records a warm start's parent, so that a rerun on the same data does not start from its own result."""
        self.registry.change(self._record_parent)

    def _check_recipe(self, state: State) -> None:
        first, recipe = state.versions.get(1), self._plan.recipe
        if first and first.recipe != recipe.name:
            raise InputError(
                f"{self._plan.config.name!r} already has {first.recipe} models in this store",
                place="name",
                fix=f"give this {recipe.name} config another name",
            )

    def _parent(self, state: State) -> Version | None:
        if not self._plan.config.warm_start:
            return None
        if self._plan.data_digest in state.parents:
            number = state.parents[self._plan.data_digest]
            return None if number is None else state.versions[number]
        return state.champion

    def _record_parent(self, state: State) -> Change | None:
        digest = self._plan.data_digest
        if not self._plan.config.warm_start or digest in state.parents:
            return None
        return Change(parent=Parent(data_digest=digest, version=self.parent.number if self.parent else None))
