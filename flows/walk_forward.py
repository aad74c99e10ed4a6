"""Plays the pipeline through history: retrain as of a date, forecast until the next, and score all the forecasts."""

from typing import Any

from prefect import flow
from prefect.client.schemas.objects import State

from stagetune.flows.sequential_finetune import pipeline as finetune
from stagetune.tasks.build_buckets import build_buckets
from stagetune.tasks.cache_data import cache_data
from stagetune.tasks.forecast_stretch import forecast_stretch
from stagetune.tasks.probe_batch_size import probe_batch_size
from stagetune.tasks.prune_checkpoints import prune_checkpoints
from stagetune.tasks.refit import refit_again
from stagetune.tasks.runtime.prefect.flow_run import walk_as_flow_run
from stagetune.tasks.runtime.prefect.run_names import run_name
from stagetune.tasks.runtime.replaying import Replay
from stagetune.tasks.runtime.walk import Artifact, Walk
from stagetune.training.registry.registry import Version


def pipeline(replay: Replay) -> None:
    for stretch in replay.stretches_to_do():
        replay.at_start_of(stretch, finetune)  # the whole policy: warm start, gate and refit
        replay.restore_copy(stretch, _copy)
        replay.at_end_of(stretch, lambda run, stage: forecast_stretch(run, cache_data(run), stage))
    replay.report()


def _copy(run: Walk, champion: Version) -> Artifact:
    return prune_checkpoints(
        run, refit_again(run, champion, probe_batch_size(run, build_buckets(run, cache_data(run))))
    )


@flow(name="walk-forward", flow_run_name=run_name, persist_result=False, retries=0)
def walk_forward(
    config: str,
    overrides: list[str] | dict[str, Any] | str = [],  # noqa: B006  (the run form would show None as a type to choose)
    start: str = "",
    every: str = "",
) -> State[Any]:
    """Replays the config's retraining through history, and scores the forecasts that it would have made.

    Args:
        config: The path of a Stagetune config file, on the machine that runs the flow.
        overrides: Settings to change for this replay, each as KEY=VALUE.
        start: The date of the first retraining, such as 2024-01-31.
        every: The time between retrainings, such as 1w or 3mo.
    """
    return walk_as_flow_run(pipeline, lambda: Replay(config, overrides, start, every))
