"""Runs the pipeline through real torchrun jobs, without Prefect."""

from collections.abc import Mapping
from pathlib import Path

from stagetune.tasks.runtime.preparation import prepare
from stagetune.training.pipeline.observer import Observer
from stagetune.training.pipeline.run import Run


def run_until(last: str, config: Path, settings: Mapping[str, object], *observers: Observer) -> Run:
    run = prepare(config, settings, [], observers)
    with run.active():
        for name in list(run.graph)[: list(run.graph).index(last) + 1]:
            run.execute(name)
    return run
