"""What a family of networks gives the forecasting recipe: its defaults, its objectives and its `Network`.

Every `plan` imports the families, so they import torch only inside their methods.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

if TYPE_CHECKING:
    from datetime import date

    import torch

    from stagetune.training.engine.objective import Objective
    from stagetune.training.forecasting.data.histories import Histories
    from stagetune.training.forecasting.data.windows import TrainingData
    from stagetune.training.forecasting.model.card import Card, Gives
    from stagetune.training.forecasting.model.network import Network
    from stagetune.training.forecasting.model.statistical import Statistical
    from stagetune.training.pipeline.scores import Metric, Scores


@dataclass(frozen=True)
class Start:
    model: Path | str
    """A folder, or the name of a preset."""

    fresh: bool = False
    """Take only its architecture."""


@dataclass(frozen=True)
class Examples:
    """What a family that gives "targets" learns from: origins, as it would meet them in a forecast."""

    statistical: Statistical
    train: Histories

    held_out: Histories
    """They choose the checkpoint."""


@dataclass(frozen=True)
class Family(ABC):
    name: str
    """In the table of families, and on its models' cards."""

    parts: ClassVar[Mapping[str, tuple[str, ...]]]
    """What it trains, in order, each with its presets. A part has a config section, and a folder in the model's."""

    metrics: ClassVar[Mapping[str, Metric]]
    """Describes `Network.held_out_losses`."""

    gives: ClassVar[Gives] = "closes"

    alternatives: ClassVar[str] = ""
    """What to start from when its published weights cannot be fetched."""

    @abstractmethod
    def claims(self, model: Path | str) -> bool:
        """Whether an `init`, or a folder without a card, is one of its own. Must need no network."""

    @abstractmethod
    def defaults(self, part: str, init: str, fresh: bool) -> dict[str, Any]:
        """The training settings for whatever the user left out."""

    def reads_covariates(self, init: str) -> bool:
        """Whether a model from this `predictor.init` does, so that a changed value must train it again."""
        return False

    def tokenizer_for(self, predictor: str) -> str:
        """The default `tokenizer.init` for this `predictor.init`. A ValueError says why there is none."""
        raise ValueError(f"{type(self).__name__} has no tokenizer")

    def objective(self, part: str, data: TrainingData, starts: Mapping[str, Start]) -> Objective[Any, Any]:
        """`starts` has this part's starting model, and the parts before it."""
        raise NotImplementedError

    def target_objective(self, examples: Examples, start: Start) -> Objective[Any, Any]:
        """The predictor's, in place of `objective`, if it gives "targets"."""
        raise NotImplementedError

    @abstractmethod
    def load(self, parts: Mapping[str, Path], card: Card, device: torch.device) -> Network:
        """From each part's own folder."""

    @abstractmethod
    def cutoff(self, model: Path | str) -> date:
        """The last day that the published weights of this kind may have seen. `model` is a folder or a Hub id."""

    def warnings(self, scores: Scores, initial: Scores | None) -> list[str]:
        """Reasons to distrust the scores that only this family knows. `initial` are the starting model's."""
        return []

    def import_config(
        self, document: Mapping[str, Any], overrides: Mapping[str, Any], file: Path
    ) -> dict[str, Any] | None:
        """Our config for a config file of the family's own training scripts, or None if it is not one."""
        return None


def part_folder(folder: Path, part: str) -> Path:
    """A part's own folder, given that or a whole model folder."""
    return folder / part if (folder / part).is_dir() else folder
