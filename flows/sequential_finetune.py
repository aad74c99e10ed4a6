"""The pipeline: each of the recipe's stages as a task, then promote and prune-checkpoints."""

from typing import Any

from prefect import flow
from prefect.client.schemas.objects import State

from stagetune.tasks.runtime.flow_run import completed, failed, hide_secret_parameters, run_name, supersede_missed_ticks
from stagetune.tasks.runtime.preparation import demo_config, prepare
from stagetune.tasks.runtime.stage import run_stage
from stagetune.tasks.runtime.ui import UiObserver
from stagetune.training.pipeline.run import Run


@flow(name="sequential-finetune", flow_run_name=run_name, persist_result=False)
def sequential_finetune(
    config: str = "",
    overrides: list[str] | dict[str, Any] | str = [],  # noqa: B006  (the run form would show None as a type to choose)
    force: list[str] | str = [],  # noqa: B006
) -> State[Any]:
    """Fine-tunes a model, skipping what is already done, and promotes it if it is better.

    Args:
        config: The path of a Stagetune config file, on the machine that runs the flow. Blank runs the demo.
        overrides: Settings to change for this run, each as KEY=VALUE, such as predictor.steps=500.
        force: Stages to run again although they are done, such as finetune-predictor, or all.
    """
    hide_secret_parameters()
    supersede_missed_ticks()
    try:
        return run_stages(prepare(config or demo_config(), overrides, [force] if isinstance(force, str) else force))
    except Exception as error:
        return failed(error)


def run_stages(run: Run) -> State[Any]:
    run.observers.append(UiObserver(run))
    states: dict[str, State[Any]] = {}
    with run.active():
        for name, needs in run.graph.items():
            states[name] = run_stage(run, name, after=[states[need] for need in needs])
    return completed(run.result())
