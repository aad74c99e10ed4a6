"""Runs the flow's tasks through real torchrun jobs, with no server."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from stagetune.flows.sequential_finetune import pipeline
from stagetune.tasks.runtime.drivers.finetune import prepare
from stagetune.tasks.runtime.journal import Journal, Observer
from stagetune.training.pipeline.outcome import Outcome


class _Reached(BaseException):
    pass


class _StopAfter(Observer):
    def __init__(self, last: str) -> None:
        self._last = last

    def stage_finished(self, outcome: Outcome) -> None:
        if outcome.name == self._last and outcome.status != "failed":
            raise _Reached


def run_until(last: str, config: Path, settings: Mapping[str, object], *observers: Observer) -> Journal:
    run = prepare(config, settings, [], [*observers, _StopAfter(last)])
    with suppress(_Reached):
        run.execute(pipeline)
    return run.journal


def folder_of(journal: Journal, stage: str) -> Path:
    return journal.plan.store.artifacts.open(journal.done[stage])
