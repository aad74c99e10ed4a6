"""The Prefect task that every stage runs as."""

import traceback
from collections.abc import Sequence
from typing import Any

from prefect import task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.states import Completed

from stagetune.tasks.runtime.flow_run import stopped, without_secrets
from stagetune.training.pipeline.errors import InputError
from stagetune.training.pipeline.redaction import redact
from stagetune.training.pipeline.run import Run

_STATE_NAMES = {"ran": "Completed", "cached": "Cached", "skipped": "Skipped"}


def run_stage(run: Run, name: str, after: Sequence[State[Any]]) -> State[Any]:
    """In the calling thread, which is the one that a cancellation reaches. Raises what the stage raised."""
    raised: list[BaseException] = []

    # The store alone knows what is done: Prefect's own cache would vouch for an artifact that has been deleted.
    @task(name=name, task_run_name=name, cache_policy=NO_CACHE, persist_result=False, retries=0)
    def stage() -> State[Any]:
        try:
            outcome = run.execute(name)
        except BaseException as error:
            raised.append(error)
            if not isinstance(error, Exception):
                return stopped()
            raise _for_the_log(error) from None
        return Completed(name=_STATE_NAMES[outcome.status], message=redact(outcome.reason))

    state: State[Any] = stage(wait_for=after, return_state=True)
    if raised:
        raise raised[0]
    return state


def _for_the_log(error: Exception) -> Exception:
    """Prefect logs what a task raises, with all its causes, so it gets a copy that is safe to show."""
    shown = without_secrets(error)
    if not isinstance(error, InputError):
        details = traceback.format_exception(error.__cause__) if error.__cause__ else getattr(error, "__notes__", [])
        shown.add_note(redact("".join(["\n", *details])))
    return shown
