"""What a recipe tells the pipeline: what each stage computes, and its part in each command.

A recipe's module is imported for every `plan`, so it imports torch, pandas and the like only inside its methods.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, Protocol

from stagetune.training.base.errors import InputError
from stagetune.training.config.schema import Config
from stagetune.training.pipeline.job import C
from stagetune.training.pipeline.panel import Panel
from stagetune.training.pipeline.parts import Commentary, Findings, Finished, Outputs, Succession
from stagetune.training.pipeline.scores import Comparison, Metric
from stagetune.training.pipeline.stage import Stages
from stagetune.training.sources.resolver import Resolver
from stagetune.training.sources.source import Source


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


class Recipe(ABC, Generic[C]):
    name: ClassVar[str]
    """As `recipe:` names it in a config. Model cards and the registry keep it."""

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

    succession: Succession[C] = Succession()
    commentary: Commentary[C] = Commentary()
    outputs: Outputs[C] = Outputs()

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

    def predict(self, model: Path, request: PredictRequest) -> None:
        """The `predict` command."""
        raise self._lacks("predict")

    def import_config(
        self, document: Mapping[str, Any], overrides: Mapping[str, Any], file: Path
    ) -> dict[str, Any] | None:
        """Our config for another tool's config file, or None if it is not that tool's. Overrides are applied after."""
        return None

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
