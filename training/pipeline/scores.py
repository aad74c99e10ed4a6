"""What a validate stage leaves behind, and the result of comparing two models."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, Field

SCORES_FILE = "scores.json"
VERDICT_CONFIDENCE = 0.95
JOINT = "joint"
"""The metric that ranks a sweep's trials, where a model has several targets."""

SplitName = Literal["train", "validation", "test"]
Verdict = Literal["better", "worse", "unclear"]


@dataclass(frozen=True)
class Metric:
    label: str
    meaning: str
    format: str = ".4g"

    higher_is_better: bool | None = None
    """None where neither end is best, as for coverage."""

    comparable: bool = True
    """False where two models' values mean different things, as for token loss across tokenizers."""


class Rung(BaseModel):
    """What one step of a model's ladder did to the loss of the step below: -0.03 is 3% lower."""

    change: float | None = None
    interval: tuple[float, float] | None = None

    reason: str = ""
    """Why there is no change, such as "no weight"."""


class Comparison(BaseModel):
    probability: float | None
    """That the first model is the better one. None when the evidence allows no test."""

    detail: str
    """A sentence for people: the size of the difference and the evidence, or why there was no test."""

    change: float | None = None
    """In the deciding metric, as a share of the second model's: -0.03 is 3% lower."""

    interval: tuple[float, float] | None = None
    """For `change`. Each end holds with VERDICT_CONFIDENCE."""

    headline: str | None = None
    """Takes the place of "This model is better than ..."."""

    objections: list[str] = Field(default=[], exclude_if=lambda it: not it)
    """Other measures by which the first model is clearly worse, such as "exact match". Any one bars its promotion."""

    targets: dict[str, "Comparison"] = Field(default={}, exclude_if=lambda it: not it)
    """Where it judges several targets together: each by itself."""

    fine_tuning: dict[str, Rung] = Field(default={}, exclude_if=lambda it: not it)
    """By target, where the second model is the first's untouched start: what became of the network's own loss."""

    @property
    def rung(self) -> Rung:
        return Rung(change=self.change, interval=self.interval)

    @property
    def verdict(self) -> Verdict:
        if self.objections:
            return "worse"
        if self.probability is None or 1 - VERDICT_CONFIDENCE < self.probability < VERDICT_CONFIDENCE:
            return "unclear"
        return "better" if self.probability >= VERDICT_CONFIDENCE else "worse"

    @property
    def is_tested(self) -> bool:
        return self.probability is not None or bool(self.objections)

    @property
    def skill(self) -> float | None:
        """Where the deciding metric is a loss: the share of the second model's that the first saves."""
        return None if self.change is None else 0 - self.change  # never -0.0

    @property
    def skill_interval(self) -> tuple[float, float] | None:
        return None if self.interval is None else (0 - self.interval[1], 0 - self.interval[0])


class Study(BaseModel):
    """A further result of validate, which the gate does not judge."""

    result: dict[str, Any]
    """For a run's JSON."""

    verdicts: list[Comparison] = []
    """Each with its headline."""


class Scores(BaseModel):
    split: Literal["test", "validation"]
    metrics: dict[str, float]
    """Finite values only: leave out what could not be computed."""

    baseline: dict[str, float] | None = None
    versus_baseline: Comparison | None = None

    others: dict[str, dict[str, float]] = {}
    """Further columns of the table, by the names in `Recipe.other_contenders`."""

    versus_others: dict[str, Comparison] = {}

    ladder: dict[str, dict[str, Rung]] = Field(default={}, exclude_if=lambda it: not it)
    """For a model that is built in steps: by target, its rungs from the lowest up."""

    targets: dict[str, "Scores"] = Field(default={}, exclude_if=lambda it: not it)
    """The same for each further thing that the model predicts, such as a bar's range."""

    studies: dict[str, Study] = Field(default={}, exclude_if=lambda it: not it)
    """By the field of `RunResult` that takes its result."""

    def write(self, folder: Path) -> None:
        (folder / SCORES_FILE).write_text(self.model_dump_json(indent=1), encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.model_validate_json((folder / SCORES_FILE).read_bytes())
