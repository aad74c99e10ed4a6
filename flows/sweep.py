"""Tries several settings with the pipeline's own tasks, so that trials share every stage that they can."""

from typing import Any

from prefect import flow
from prefect.client.schemas.objects import State

from stagetune.flows.sequential_finetune import pipeline as finetune
from stagetune.flows.sequential_finetune import train
from stagetune.tasks.build_buckets import build_buckets
from stagetune.tasks.cache_data import cache_data
from stagetune.tasks.runtime.artifact import Artifact
from stagetune.tasks.runtime.drivers.sweep import Sweep
from stagetune.tasks.runtime.prefect.flow_run import execute_in_flow_run, run_name
from stagetune.tasks.runtime.run import Run
from stagetune.tasks.validate import rank
from stagetune.training.config.schema import Config
from stagetune.training.report.leaderboard import Trial


def pipeline(sweep: Sweep) -> None:
    held_out = sweep.data_run().execute(held_out_samples)
    for trial in sweep.trials:
        sweep.side_by_side.submit(run_trial, sweep, trial, held_out)
    sweep.side_by_side.wait()
    sweep.winner_run().execute(finetune)  # only this one meets the test split and the gate
    sweep.report()


def held_out_samples(run: Run) -> Artifact:
    """Text is scored as it was read, with each model's own tokenizer. Price bars are scored in windows."""
    data = cache_data(run)
    return data if run.recipe.tokenizes_first else build_buckets(run, data)


def run_trial(sweep: Sweep, trial: Trial, held_out: Artifact) -> None:
    with sweep.attempting(trial), sweep.trial_run(trial) as run:
        sweep.score(trial, run.execute(train_and_rank, held_out, sweep.config))


def train_and_rank(run: Run, held_out: Artifact, swept: Config) -> Artifact:
    return rank(run, train(run).model, held_out, swept)


@flow(name="sweep", flow_run_name=run_name, persist_result=False, retries=0)
def sweep(
    config: str,
    vary: list[str] | str,
    overrides: list[str] | dict[str, Any] | str = [],  # noqa: B006  (the run form would show None as a type to choose)
    trials: int = 0,
    parallel: int = 1,
) -> State[Any]:
    """Tries settings, ranks them on the validation split, and sends the best to the gate.

    Args:
        config: The path of a Stagetune config file, on the machine that runs the flow.
        vary: Settings to try, one to an item or to a line, each as KEY=A,B, such as predictor.learning_rate=1e-4,1e-3.
        overrides: Settings to change for all trials, each as KEY=VALUE.
        trials: How many of the combinations to draw. 0 tries them all.
        parallel: How many trials run at once, each on its own GPU or Slurm step.
    """
    return execute_in_flow_run("sweep", pipeline, lambda: Sweep(config, overrides, vary, trials or None, parallel))
