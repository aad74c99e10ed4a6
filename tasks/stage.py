"""The Prefect task that every stage runs as."""

from collections.abc import Sequence
from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.states import Completed, State

from stagetune.training.pipeline.run import Run

_STATE_NAMES = {"ran": "Completed", "cached": "Cached", "skipped": "Skipped"}


# The store alone knows what is done: Prefect's own cache would vouch for an artifact that has been deleted.
@task(cache_policy=NO_CACHE, persist_result=False)
def _stage(run: Run, name: str, after: Sequence[Any]) -> State[Any]:
    outcome = run.execute(name)
    message = outcome.reason if outcome.summary is None else f"{outcome.reason} ({outcome.summary})"
    return Completed(name=_STATE_NAMES[outcome.status], message=message, data=outcome.status)


def run_stage(run: Run, name: str, after: Sequence[State[Any]]) -> State[Any]:
    """In the calling thread, which is the one that a cancellation reaches. Raises what the stage raised."""
    state: State[Any] = _stage.with_options(name=name, task_run_name=name)(run, name, after, return_state=True)
    state.result()
    return state
