"""Tries several settings with the pipeline's own tasks, so that trials share every stage that they can."""

from typing import Any

from prefect import flow
from prefect.client.schemas.objects import State

from stagetune.flows.sequential_finetune import pipeline as finetune
from stagetune.flows.sequential_finetune import train
from stagetune.tasks.build_buckets import build_buckets
from stagetune.tasks.cache_data import cache_data
from stagetune.tasks.rank import rank
from stagetune.tasks.runtime.prefect.flow_run import walk_as_flow_run
from stagetune.tasks.runtime.prefect.run_names import run_name
from stagetune.tasks.runtime.sweeping import Sweep
from stagetune.tasks.runtime.walk import Artifact, Walk


def held_out_samples(run: Walk) -> Artifact:
    """Text is scored as it was read, with each model's own tokenizer. Price bars are scored in windows."""
    data = cache_data(run)
    return data if run.recipe.tokenizes_first else build_buckets(run, data)


def pipeline(sweep: Sweep) -> None:
    held_out = sweep.with_config(held_out_samples)
    sweep.with_each_trial(lambda run: rank(run, train(run), held_out, sweep.config))
    sweep.with_winner(finetune)  # only this one meets the test split and the gate
    sweep.report()


@flow(name="sweep", flow_run_name=run_name, persist_result=False, retries=0)
def sweep(
    config: str,
    overrides: list[str] | dict[str, Any] | str = [],  # noqa: B006  (the run form would show None as a type to choose)
    vary: list[str] | str = [],  # noqa: B006
    trials: int = 0,
    parallel: int = 1,
) -> State[Any]:
    """Tries settings, ranks them on the validation split, and sends the best to the gate.

    Args:
        config: The path of a Stagetune config file, on the machine that runs the flow.
        overrides: Settings to change for all trials, each as KEY=VALUE.
        vary: Settings to try, each as KEY=A,B, such as predictor.learning_rate=1e-4,1e-3.
        trials: How many of the combinations to draw. 0 tries them all.
        parallel: How many trials run at once, each on its own GPU or Slurm step.
    """
    return walk_as_flow_run(pipeline, lambda: Sweep(config, overrides, vary, trials or None, parallel))
