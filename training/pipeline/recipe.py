"""What a recipe tells the pipeline: what each stage computes, and its part in each command.

A recipe's module is imported for every `plan`, so it imports torch, pandas and the like only inside its methods.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol, cast

from stagetune.training.base.errors import InputError
from stagetune.training.config.schema import Config
from stagetune.training.pipeline.job import C
from stagetune.training.pipeline.protection import protect_inputs
from stagetune.training.pipeline.scores import Comparison, Metric, Scores
from stagetune.training.pipeline.stage import Stages
from stagetune.training.sources.resolver import Resolver
from stagetune.training.sources.source import Source

if TYPE_CHECKING:
    from stagetune.training.pipeline.plan import Plan
    from stagetune.training.store.artifacts import Manifest
from stagetune.training.pipeline.panel import Panel


class LoadedModel(Protocol):
    """What `stagetune.load` returns. Each recipe documents its own arguments."""

    @property
    def predict(self) -> Callable[..., Any]: ...


@dataclass(frozen=True)
class PredictRequest:
    input: str
    """A path or URL as typed; "-" is standard input."""

    output: Path | None
    """None is standard output."""

    options: Mapping[str, Any]
    """The command's options that the user gave, by their Python names. All are in `Recipe.predict_options`."""

    data: Mapping[str, Any]
    """The `data` settings, without `path`: the config's when MODEL is a config, and any data.KEY=VALUE typed."""

    tell: Callable[[str], None]
    """Shows a line on standard error."""

    version: int | None = None
    """The model's number in the registry, when MODEL is a config."""

    config: Config | None = None
    """When MODEL is one."""


@dataclass(frozen=True)
class Inspection:
    document: dict[str, Any]
    """What `inspect --json` prints."""

    panels: Sequence[Panel]


class Finished(Generic[C]):
    """A run whose stages are all done, as the gate, the report and a recipe read it."""

    def __init__(self, plan: "Plan", stages: Stages, manifests: Mapping[str, "Manifest"]) -> None:
        self.plan = plan
        self.stages = stages
        self.manifests = manifests
        self.config = cast(C, plan.config)
        self.notes = {name: manifest.notes for name, manifest in manifests.items()}  # from `Job.note`, by stage

    def folder(self, stage: str) -> Path:
        """A stage's files, digests checked."""
        return self.plan.store.artifacts.open(self.manifests[stage])

    @cached_property
    def findings(self) -> "Findings":
        return self.plan.recipe.findings(self)


@dataclass(frozen=True)
class Findings:
    facts: Mapping[str, str] = field(default_factory=dict)
    """Shown right under the verdict, and kept as the version's lineage: the last bar trained on, the test period."""

    panels: Sequence[Panel] = ()
    """Shown after the comparison table and the loss curves."""


@dataclass(frozen=True)
class Served:
    """The version that is in service."""

    held_out: "Manifest"

    model: "Manifest"
    """Its refitted copy, or else `held_out`."""

    data: "Manifest | None"
    """Of the cache-data that it was trained on."""

    config: Mapping[str, Any]


@dataclass(frozen=True)
class Freshness:
    trained_until: str | None = None
    """The last bar that the served model learnt from."""

    warnings: Sequence[str] = ()


class Recipe(ABC, Generic[C]):
    name: ClassVar[str]
    """As `recipe:` names it in a config. Model cards and the registry keep it."""

    stored_name: ClassVar[str | None] = None
    """What they keep instead, for a recipe that has two names."""

    config_type: type[C]

    tokenizes_first: ClassVar[bool] = False
    """Whether the buckets are built from the tokenizer's output, as for text."""

    metrics: ClassVar[Mapping[str, Metric]]
    """The metrics that tables show, the one that decides promotion first."""

    baseline_label: ClassVar[str] = "the baseline"
    other_contenders: ClassVar[Mapping[str, tuple[str, str]]] = {}
    """For each of `Scores.others`: its column's heading, and its name in a sentence."""

    test_label: ClassVar[str] = "test samples"

    rank_entry: ClassVar[str | None] = None
    """"module:function" that does what the validate stage does, on the validation split. A sweep needs it."""

    predict_options: ClassVar[frozenset[str]] = frozenset()

    skips_own_outputs: ClassVar[bool] = False
    """Whether `data` can tell what `predict` wrote. If not, an output among the data is refused."""

    topic: ClassVar[str | None] = None
    """What `topics` lists, such as "symbol"."""

    @abstractmethod
    def data(self, config: C, resolver: Resolver) -> dict[str, Source]:
        """The user's data, by role."""

    @abstractmethod
    def stages(self, config: C, data: Mapping[str, Source], resolver: Resolver, parent: Source | None) -> Stages:
        """What each task computes, with the starting models resolved.

        `parent` is the champion's model folder in a warm start. It replaces every `init`; there is no initial model.
        """

    @abstractmethod
    def compare(self, challenger: Path, incumbent: Path) -> Comparison:
        """The paired test, on the outputs of two validate stages that differ only in their model."""

    def completed(self, config: C, resolver: Resolver | None = None) -> C:
        """With the defaults that depend on the data. `resolver` can remember what was slow to find out."""
        return config

    def topics(self, read: Callable[[str], bytes]) -> set[str]:
        """What the data is about, to tell two projects with one name. `read` gives a file of cache-data."""
        return set()

    def shares_test(self, ours: Mapping[str, str], theirs: Mapping[str, str]) -> bool:
        """Whether two versions, given by their `Findings.facts`, were tested on some of the same samples."""
        return True  # what is held out stays so as the data grows

    def was_tested_on_seen(self, config: Mapping[str, Any], facts: Mapping[str, str]) -> bool:
        """Whether the scores on a version's record are void, since its model may have learnt from their samples."""
        return False

    def can_continue(self, config: C, earlier: Mapping[str, Any]) -> bool:
        """Whether a warm start can go on from a model that was made with the `earlier` config."""
        return True

    def objection(self, run: Finished[C], served: Served) -> str | None:
        """A clause on why the run's data may neither replace nor refit the served model. Must be quick."""
        return None

    def reading_of(self, config: C, earlier: Mapping[str, Any], read: Callable[[str], bytes]) -> C | None:
        """The config with which a model made with the `earlier` one reads the data, if that gives it other samples.

        `read` gives a file of this run's cache-data.
        """
        return None

    def findings(self, run: Finished[C]) -> Findings:
        """The recipe's part of the report."""
        return Findings()

    def inspect(self, config: C) -> Inspection:
        """How the data is read. Stores nothing."""
        raise self._lacks("inspect")

    def suggest(self, config: C, path: str) -> str:
        """The text of a short commented config that suits the data. `path` is YAML for `data.path`, ready to paste."""
        raise self._lacks("suggest")

    def write_demo(self, folder: Path) -> Path:
        """Writes small offline data and a config named demo-RECIPE into the folder, the same bytes every time."""
        raise self._lacks("write_demo")

    def load(self, model: Path, device: str = "auto") -> LoadedModel:
        raise self._lacks("load")

    def load_for(self, config: C, model: Path, device: str, version: int) -> LoadedModel:
        """`load` for a model that was named by its config, which may say how inputs are read."""
        return self.load(model, device)

    def introduce(self, model: Path, scores: Scores | None) -> str:
        """A sentence that `predict` shows first. `scores` are from when the model was registered, if it was."""
        return ""

    def predict(self, model: Path, request: PredictRequest) -> None:
        """The `predict` command."""
        raise self._lacks("predict")

    def protect(self, outputs: Sequence[Path | None], inputs: Sequence[str | Path], config: C | None) -> None:
        """Refuses outputs that would replace these inputs, what the config reads, a model or part of a store."""
        protect_inputs(outputs, inputs, config=config)

    def import_config(
        self, document: Mapping[str, Any], overrides: Mapping[str, Any], file: Path
    ) -> dict[str, Any] | None:
        """Our config for another tool's config file, or None if it is not that tool's. Overrides are applied after."""
        return None

    def deliver(self, run: Finished[C]) -> list[str]:
        """Copies results to where the config asks, and returns those places. Every run calls it, so it must repeat."""
        return []

    def warnings(self, run: Finished[C]) -> list[str]:
        """Warnings that depend on today or on several stages, so that no manifest can hold them. Must be quick."""
        return []

    def freshness(self, run: Finished[C], served: Callable[[], Path]) -> Freshness:
        """How the model in service stands, which may not be this run's. `served` gives its folder."""
        return Freshness()

    def _lacks(self, method: str) -> InputError:
        return InputError(f"{self.name} cannot do this", place="recipe", fix=f"give its class a method `{method}`")


def only_texts(given: Iterable[object]) -> list[str]:
    """For a model's `predict`. A column from pandas has NaN where a text is missing."""
    texts = []
    for index, text in enumerate(given):
        if not isinstance(text, str):
            raise InputError(f"{text!r:.40} is not a text", place=f"item {index}", fix='remove it, or make it ""')
        texts.append(text)
    return texts
