"""A walk through a flow's body. `Preview` only asks the store; `Run` (run.py) does the work."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from stagetune.training.pipeline.outcome import EVERY_TIME, Outcome
from stagetune.training.pipeline.plan import Plan
from stagetune.training.pipeline.stage import Stage
from stagetune.training.registry.incumbents import Incumbents
from stagetune.training.store.artifacts import Manifest

if TYPE_CHECKING:
    from stagetune.tasks.runtime.run import Run


class Artifact:
    """What a task hands to the next: its own stored output, and that of every stage it follows.

    A plain class, since Prefect would search through a dataclass at every call.
    """

    def __init__(self, manifests: Mapping[str, Manifest], outcome: Outcome | None = None) -> None:
        self.manifests = manifests  # by stage name; a stage that is skipped or still to be run has none
        self.outcome = outcome  # None where the recipe has no such stage

    @classmethod
    def joining(cls, *artifacts: "Artifact | None") -> "Artifact":
        return cls({name: manifest for each in artifacts if each for name, manifest in each.manifests.items()})

    def followed_by(self, outcome: Outcome, manifest: Manifest | None = None) -> "Artifact":
        return Artifact({**self.manifests, outcome.name: manifest} if manifest else self.manifests, outcome)


Body = Callable[["Walk"], object]

Effect = Callable[["Run", Artifact], str]
"""Changes the registry or the store, and returns a summary."""


class Walk(ABC):
    in_flow_run = False
    """Whether a Prefect server follows it. If not, tasks are plain calls."""

    label = ""
    """Tells it from the other runs of a sweep or a replay, as in "trial 3"."""

    def __init__(self, plan: Plan, incumbents: Incumbents | None = None) -> None:
        """Without a incumbents it can train and score, and never reads or writes the registry."""
        self.plan, self.recipe, self.config = plan, plan.recipe, plan.config
        self.incumbents = incumbents
        self._take_incumbents()

    def _take_incumbents(self) -> None:
        plan, incumbents = self.plan, self.incumbents
        self.champion = incumbents.model_of(incumbents.champion) if incumbents and incumbents.champion else None
        self.stages = plan.stages(incumbents.model_of(incumbents.parent) if incumbents and incumbents.parent else None)

    def produce(self, stage: Stage | None, *upstream: Artifact | None, micro_batch: Artifact | None = None) -> Artifact:
        """The stage's artifact, from the store if it is there. `micro_batch` stays out of its key."""
        before = Artifact.joining(*upstream, micro_batch)
        if stage and stage.needless:
            return self.skip(stage, stage.needless, before)
        return self._produce(stage, before, probed=micro_batch is not None) if stage else before

    def skip(self, stage: Stage | None, reason: str, *upstream: Artifact) -> Artifact:
        before = Artifact.joining(*upstream)
        return before.followed_by(self._skip(stage.name, reason)) if stage else before

    def then(self, effect: Callable[["Run", Artifact], None], done: Artifact) -> Artifact:
        """What follows from a stage's artifact, stored or new, in the registry. A preview leaves it out."""
        return done

    @abstractmethod
    def every_time(self, name: str, effect: Effect, *upstream: Artifact) -> Artifact:
        """A stage that the store cannot answer for."""

    @abstractmethod
    def _produce(self, stage: Stage, before: Artifact, probed: bool) -> Artifact: ...

    @abstractmethod
    def _skip(self, name: str, reason: str) -> Outcome: ...


class Preview(Walk):
    """What a run would do now. Writes nothing."""

    def walk(self, body: Body) -> list[Outcome]:
        self._outcomes: list[Outcome] = []
        body(self)
        return self._outcomes

    def document(self, body: Body) -> dict[str, Any]:
        return {"name": self.config.name, "stages": [outcome.model_dump() for outcome in self.walk(body)]}

    def every_time(self, name: str, effect: Effect, *upstream: Artifact) -> Artifact:
        return Artifact.joining(*upstream).followed_by(self._note(name=name, status="pending", reason=EVERY_TIME))

    def _produce(self, stage: Stage, before: Artifact, probed: bool) -> Artifact:
        if waiting := [name for name in stage.needs if name not in before.manifests]:
            reason = self.plan.why_pending(stage, waiting[-1])
            return before.followed_by(self._note(name=stage.name, status="pending", reason=reason))
        key = self.plan.key(stage, before.manifests)
        found = self.plan.assess(stage, key)
        if found.manifest is None:
            outcome = self._note(name=stage.name, status="pending", reason=found.reason, key=key.digest)
            outcome.changes = found.changes
            return before.followed_by(outcome)
        self._outcomes.append(self.plan.outcome(stage, found.manifest, "cached", found.reason))
        return before.followed_by(self._outcomes[-1], found.manifest)

    def _skip(self, name: str, reason: str) -> Outcome:
        # A plan has only two statuses: cached and pending.
        return self._note(name=name, status="cached", reason=f"not needed: {reason}")

    def _note(self, **fields: Any) -> Outcome:
        self._outcomes.append(Outcome(**fields))
        return self._outcomes[-1]
