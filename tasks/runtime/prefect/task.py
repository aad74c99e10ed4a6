"""The decorator that makes a stage's function a Prefect task."""

import traceback
from collections.abc import Callable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from prefect import Task
from prefect.cache_policies import NO_CACHE
from prefect.client.schemas.objects import State
from prefect.states import Cancelled, Completed, Failed
from prefect.utilities.engine import link_state_to_task_run_result

from stagetune.tasks.runtime.artifact import Artifact
from stagetune.tasks.runtime.driver import Driver
from stagetune.tasks.runtime.prefect.flow_run import STOPPED, without_causes
from stagetune.tasks.runtime.prefect.patches import task_log_silent
from stagetune.tasks.runtime.run import InputDamaged, Run
from stagetune.training.base.errors import InputError
from stagetune.training.base.redaction import redact

P = ParamSpec("P")
R = TypeVar("R", bound=Run | Driver)
A = TypeVar("A", bound=Artifact)
_STATE_NAMES = {"ran": "Completed", "cached": "Cached", "skipped": "Skipped"}
# The store alone knows what is done: Prefect's own cache would vouch for an artifact that has been deleted.
_OPTIONS: dict[str, Any] = {"cache_policy": NO_CACHE, "persist_result": False, "retries": 0}


def stage_task(function: Callable[Concatenate[R, P], A]) -> Callable[Concatenate[R, P], A]:
    task = _StageTask(function, name=function.__name__.replace("_", "-"), **_OPTIONS)
    return cast(Callable[Concatenate[R, P], A], task)


class _StageTask(Task[..., Any]):
    def __call__(self, run: Run | Driver, *artifacts: Any, **by_name: Any) -> Artifact:  # type: ignore[override]
        """In the calling thread, which is the one that a cancellation reaches. Raises what the stage raised."""
        function = cast(Callable[..., Artifact], self.fn)
        if not run.in_flow_run:
            return function(run, *artifacts, **by_name)
        # A wrapper that returns a state, which is how Prefect is told that a task was Cached or Skipped.
        ended: list[Artifact | BaseException] = []

        @wraps(function)
        def shown(*arguments: Any, **named: Any) -> State[Any]:
            try:
                ended.append(artifact := function(*arguments, **named))
            except BaseException as error:
                ended.append(error)
                return _state_after(error)
            if artifact.outcome is None:
                return Completed(name="Skipped", message="this recipe has no such stage")
            return Completed(name=_STATE_NAMES[artifact.outcome.status], message=redact(artifact.outcome.reason))

        title = f"{run.label}: {self.name}" if run.label else self.name
        task = Task(shown, name=self.name, task_run_name=title, **_OPTIONS)
        with task_log_silent(when=lambda: bool(ended) and isinstance(ended[-1], InputError)):  # the flow tells it
            state = task(run, *artifacts, **by_name, return_state=True)
        if isinstance(result := ended[-1] if ended else state.result(), BaseException):
            raise result
        link_state_to_task_run_result(state, result)  # so that Prefect draws an edge to each task it is passed to
        return result


def _state_after(error: BaseException) -> State[Any]:
    if isinstance(error, InputDamaged):
        return Completed(name="Postponed", message=str(error))
    if not isinstance(error, Exception):
        return Cancelled(message=STOPPED)
    shown = without_causes(error)
    if isinstance(error, InputError):
        return Failed(message=str(shown), data=shown)
    details = traceback.format_exception(error.__cause__) if error.__cause__ else getattr(error, "__notes__", [])
    shown.add_note(redact("".join(["\n", *details])))
    raise shown from None
