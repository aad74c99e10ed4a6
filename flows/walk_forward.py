"""Plays the pipeline through history: retrain as of a date, forecast until the next, and score all the forecasts."""

from typing import Any

from prefect import flow
from prefect.client.schemas.objects import State

from stagetune.flows.sequential_finetune import pipeline as finetune
from stagetune.tasks.build_buckets import build_buckets
from stagetune.tasks.cache_data import cache_data
from stagetune.tasks.choose_covariates import choose_covariates
from stagetune.tasks.forecast import forecast_stretch
from stagetune.tasks.probe_batch_size import probe_batch_size
from stagetune.tasks.prune_checkpoints import prune_checkpoints
from stagetune.tasks.refit import refit_again
from stagetune.tasks.runtime.artifact import Artifact
from stagetune.tasks.runtime.drivers.replay import Replay
from stagetune.tasks.runtime.prefect.flow_run import execute_in_flow_run, run_name
from stagetune.tasks.runtime.run import Run
from stagetune.training.pipeline.stage import REFIT, Stage
from stagetune.training.registry.registry import Version


def pipeline(replay: Replay) -> None:
    for dates, fold in replay.unfinished_folds():
        if fold is None:
            with replay.training_run(dates) as run:
                run.execute(finetune)  # the whole policy: warm start, gate and refit
            fold = replay.add_fold(dates, run.result())

        served = fold.served
        if replay.is_pruned(served):
            served = replay.refit_run(dates).execute(restore, replay.champion_of(fold)).manifests[REFIT].ref

        run = replay.forecast_run(dates)
        replay.add_forecasts(dates, served, run.execute(forecast, replay.forecast_stage(fold, served)))
        run.journal.mark_finished()
    replay.report()


def restore(run: Run, champion: Version) -> Artifact:
    """The refitted model that an earlier fold served, from that fold's champion."""
    data = cache_data(run)
    buckets = build_buckets(run, data)
    if run.stages.choose_covariates:
        data = buckets = choose_covariates(run, data, buckets)
    micro_batch = probe_batch_size(run, data, buckets)
    return prune_checkpoints(run, refit_again(run, data, micro_batch, champion))


def forecast(run: Run, stage: Stage) -> Artifact:
    return forecast_stretch(run, cache_data(run), stage)


@flow(name="walk-forward", flow_run_name=run_name, persist_result=False, retries=0)
def walk_forward(
    config: str,
    start: str,
    every: str,
    overrides: list[str] | dict[str, Any] | str = [],  # noqa: B006  (the run form would show None as a type to choose)
) -> State[Any]:
    """Replays the config's retraining through history, and scores the forecasts that it would have made.

    Args:
        config: The path of a Stagetune config file, on the machine that runs the flow.
        start: The date of the first retraining, such as 2024-01-31.
        every: The time between retrainings, such as 1w or 3mo.
        overrides: Settings to change for this replay, each as KEY=VALUE.
    """
    return execute_in_flow_run("replay", pipeline, lambda: Replay(config, overrides, start, every))
