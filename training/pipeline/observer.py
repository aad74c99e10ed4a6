"""How the terminal, Prefect's UI and trackers follow a run."""

from typing import TYPE_CHECKING

from stagetune.training.pipeline.job import Event
from stagetune.training.pipeline.outcome import Outcome, RunResult

if TYPE_CHECKING:
    from stagetune.training.pipeline.plan import Plan


class Observer:
    """Override what is of interest. Calls come from the thread that runs the stage, so they must not block."""

    def run_started(self, plan: "Plan", parent: int | None) -> None:
        """`parent` is the version that a warm start continues from."""

    def stage_started(self, stage: str, work: str, reason: str) -> None:
        """Not called for a cached stage. `work` identifies this piece of work, and is the same after a resume."""

    def event(self, stage: str, event: Event) -> None:
        pass

    def stage_finished(self, outcome: Outcome) -> None:
        pass

    def run_finished(self, result: RunResult) -> None:
        """Also after a failure or an interruption, when `result.error` is set."""
