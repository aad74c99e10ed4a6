"""The pipeline: each of the recipe's stages as a task, then promote and prune-checkpoints."""

from contextvars import ContextVar
from typing import Any

from prefect import flow
from prefect.states import State

from stagetune.tasks.preparation import prepare
from stagetune.tasks.stage import run_stage
from stagetune.training.pipeline.run import Run

PREPARED: ContextVar[Run | None] = ContextVar("prepared", default=None)
"""Set by a caller in this process that has already read the config, and has a terminal to draw on."""


@flow(name="sequential-finetune", persist_result=False)
def sequential_finetune(
    config: str, overrides: list[str] | None = None, force: list[str] | None = None
) -> dict[str, Any]:
    """Fine-tunes a model, skipping what is already done, and promotes it if it is better.

    Args:
        config: The path of a Stagetune config file, on the machine that runs the flow.
        overrides: Settings to change for this run, each as KEY=VALUE, such as predictor.steps=500.
        force: Stages to run again although they are done, such as finetune-predictor.
    """
    run = PREPARED.get() or prepare(config, overrides, force or [])
    states: dict[str, State[Any]] = {}
    with run.active():
        for name, needs in run.graph.items():
            states[name] = run_stage(run, name, after=[states[need] for need in needs])
    return run.result().document()
