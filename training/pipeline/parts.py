"""What a recipe is shown of a finished run, and the parts of a recipe that most leave as they are."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, ClassVar, Generic

from pydantic import BaseModel

from stagetune.training.base.moments import is_before
from stagetune.training.pipeline.alerts import Concerns
from stagetune.training.pipeline.job import C
from stagetune.training.pipeline.panel import Panel
from stagetune.training.pipeline.protection import protect_inputs
from stagetune.training.pipeline.scores import Scores
from stagetune.training.pipeline.stage import Stage, Stages
from stagetune.training.sources.resolver import Resolver
from stagetune.training.sources.source import Source
from stagetune.training.store.artifacts import Manifest
from stagetune.training.store.store import Store


class Finished(Generic[C]):
    """A run whose stages are all done, as the gate, the report and a recipe read it."""

    def __init__(self, config: C, store: Store, stages: Stages, manifests: Mapping[str, Manifest]) -> None:
        self.config = config
        self.store = store
        self.stages = stages
        self.manifests = manifests
        self.notes = {name: manifest.notes for name, manifest in manifests.items()}  # from `Job.note`, by stage

    def folder(self, stage: str) -> Path:
        """A stage's files, digests checked."""
        return self.store.artifacts.open(self.manifests[stage])


class Dates(BaseModel):
    """Of a model whose data is split by time."""

    trained_until: datetime | None

    tested: tuple[datetime, datetime]
    """The first and the last moment that it was scored on."""

    def shares_test(self, other: "Dates") -> bool:
        return not (is_before(other.tested[1], self.tested[0]) or is_before(self.tested[1], other.tested[0]))


@dataclass(frozen=True)
class Findings:
    facts: Mapping[str, str] = field(default_factory=dict)
    """For people alone: shown right under the verdict, and kept with the version."""

    panels: Sequence[Panel] = ()
    """Shown after the comparison table and the loss curves."""

    dates: Dates | None = None


@dataclass(frozen=True)
class Served:
    """The version that is in service."""

    held_out: Manifest

    model: Manifest
    """The refitted one, or else `held_out`."""

    data: Manifest | None
    """Of the cache-data that it was trained on."""

    config: Mapping[str, Any]


@dataclass(frozen=True)
class Freshness:
    trained_until: datetime | None = None
    """The last bar that the served model learnt from."""

    warnings: Sequence[str] = ()
    concerns: Concerns = field(default_factory=dict)


class Succession(Generic[C]):
    """How a run stands to the earlier versions of its name. By default it may continue and replace any of them.

    `read` gives a file of cache-data, and `earlier` is the config that a version was made with.
    """

    topic: ClassVar[str | None] = None
    """What `topics` lists, such as "symbol"."""

    def topics(self, read: Callable[[str], bytes]) -> set[str]:
        """What the data is about, to tell two projects with one name."""
        return set()

    def can_continue(self, config: C, earlier: Mapping[str, Any]) -> bool:
        """Whether a warm start can go on from that version."""
        return True

    def reading_of(self, config: C, earlier: Mapping[str, Any], read: Callable[[str], bytes]) -> C | None:
        """The config with which that version reads this run's data, if that gives it other samples."""
        return None

    def covariates_of(
        self, config: C, earlier: Mapping[str, Any], data: Mapping[str, Source], resolver: Resolver
    ) -> Stage | None:
        """The stage that reads that version's covariates from this run's files, if this run does not read them all."""
        return None

    def objection(self, run: Finished[C], served: Served) -> str | None:
        """A clause on why the run's data may neither replace nor refit the served model. Must be quick."""
        return None


class Commentary(Generic[C]):
    """What is said afresh each time, since it depends on today or on several stages. Must be quick."""

    def warnings(self, run: Finished[C]) -> list[str]:
        return []

    def harmless(self, run: Finished[C]) -> dict[str, str]:
        """The warnings that ask nothing of the user. Each is told once for as long as its value here stays the same."""
        return {}

    def freshness(self, run: Finished[C], served: Callable[[], Path]) -> Freshness:
        """How the model in service stands, which may not be this run's. `served` gives its folder."""
        return Freshness()

    def introduce(self, model: Path, scores: Scores | None) -> str:
        """A sentence that `predict` shows first. `scores` are from when the model was registered, if it was."""
        return ""


class Outputs(Generic[C]):
    """What is written outside the store."""

    may_lie_among_data: ClassVar[bool] = False
    """Whether `Recipe.data` can tell what `predict` wrote. If not, an output among the data is refused."""

    def protect(self, outputs: Sequence[Path | None], inputs: Sequence[str | Path], config: C | None) -> None:
        """Refuses outputs that would replace these inputs, what the config reads, a model or part of a store."""
        protect_inputs(outputs, inputs, config=config)

    def deliver(self, run: Finished[C]) -> list[str]:
        """Copies results to where the config asks, and returns those places. Every run calls it, so it must repeat."""
        return []
