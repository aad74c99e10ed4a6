"""What a run reports. These models are the JSON of `run` and `plan`."""

from typing import Any, Literal

from pydantic import BaseModel

from stagetune.training.pipeline.scores import Rung, Verdict

Status = Literal["ran", "cached", "skipped", "failed", "pending"]
INTERRUPTED = "interrupted"
EVERY_TIME = "runs every time"


class Outcome(BaseModel):
    name: str
    status: Status
    reason: str
    key: str | None = None
    path: str | None = None
    seconds: float = 0.0
    resumed_from_step: int | None = None
    summary: str | None = None

    changes: list[str] = []
    """All of them, where `reason` ends in "and 3 more"."""


class TargetResult(BaseModel):
    metrics: dict[str, dict[str, float]]
    versus: dict[str, Verdict]


class RunResult(BaseModel):
    name: str
    stages: list[Outcome]
    model: str | None = None
    report: str | None = None
    version: int | None = None
    champion: int | None = None

    rival: int | None = None
    """The version that is `champion` in `metrics` and `versus`."""

    promoted: bool = False
    """Whether this very run made its model the champion."""

    trained_until: str | None = None
    """The last bar that the served model learnt from."""

    verdict: list[str] = []
    metrics: dict[str, dict[str, float]] = {}
    versus: dict[str, Verdict] = {}

    targets: dict[str, TargetResult] = {}
    """For forecasts, whose `metrics` are the close's: the range and the volume."""

    ladder: dict[str, dict[str, Rung]] = {}
    """For forecasts: by target, what each step of the model added."""

    ranking: dict[str, Any] | None = None
    """For forecasts of five symbols or more: the signal's rank IC."""

    risk: dict[str, Any] | None = None
    """For forecasts of several symbols: how an equal-weight portfolio's value at risk held."""

    covariates: dict[str, Any] | None = None
    """By column: what it added."""

    seen: int | None = None
    """For text: the held-out samples that were not scored, because a contender had learnt from them."""

    warnings: list[str] = []
    error: str | None = None

    def document(self) -> dict[str, Any]:
        optional = ("error", "seen", "targets", "ladder", "ranking", "risk", "covariates")
        return self.model_dump(mode="json", exclude={key for key in optional if getattr(self, key) in (None, {})})
