"""Where a run's model stands, in numbers and in plain words."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from stagetune.training.pipeline.recipe import Recipe
from stagetune.training.pipeline.scores import Comparison
from stagetune.training.report.panel import Table

_PHRASES = {"better": "is better than", "worse": "is worse than", "unclear": "cannot be told apart from"}
_HEADINGS = {"model": "This model", "baseline": "Baseline", "initial": "Starting model", "champion": "Champion"}


class Standings(BaseModel):
    name: str
    version: int
    is_champion: bool
    parent: int | None
    decision: str
    split: str
    warnings: list[str]
    metrics: dict[str, dict[str, float]]
    comparisons: dict[str, Comparison] = {}

    rival: int | None = None
    """The version in the champion's column."""

    def add(self, contender: str, metrics: dict[str, float] | None, comparison: Comparison | None) -> None:
        if metrics is not None:
            self.metrics[contender] = metrics
        if comparison is not None:
            self.comparisons[contender] = comparison

    def sentences(self, recipe: Recipe[Any]) -> dict[str, str]:
        """One for each comparison."""
        names = {
            "baseline": recipe.baseline_label,
            "initial": "its starting model",
            "champion": f"the champion it met (version {self.rival})",
        }
        return {
            contender: f"This model could not be tested against {names[contender]}."
            if comparison.probability is None
            else f"This model {_PHRASES[comparison.verdict]} {names[contender]}."
            for contender, comparison in self.comparisons.items()
        }

    def verdict(self, recipe: Recipe[Any]) -> list[str]:
        compared = [f"{words} {self.comparisons[rival].detail}" for rival, words in self.sentences(recipe).items()]
        return [*compared, self.decision]


def comparison_table(recipe: Recipe[Any], metrics: Mapping[str, Mapping[str, float]]) -> Table:
    def cell(contender: str, name: str) -> str:
        metric, value = recipe.metrics[name], metrics[contender].get(name)
        return "" if value is None or (contender != "model" and not metric.comparable) else f"{value:{metric.format}}"

    names = [name for name in recipe.metrics if name in metrics["model"]]
    rows = [[recipe.metrics[name].label, *(cell(contender, name) for contender in metrics)] for name in names]
    return Table(["Metric", *(_HEADINGS[contender] for contender in metrics)], rows)
