"""The flow run as the server knows it: its name, its parameters, its place in the queue and its final state."""

from collections.abc import Callable
from contextlib import nullcontext
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeVar, cast

from prefect.client.schemas import filters
from prefect.client.schemas.objects import State, StateType
from prefect.states import Cancelled, Completed, Failed

from stagetune.tasks.runtime.caller import CALLER
from stagetune.tasks.runtime.failure_logs import log_once
from stagetune.tasks.runtime.run import Run
from stagetune.tasks.runtime.series import Series
from stagetune.tasks.runtime.server import current
from stagetune.tasks.runtime.ui import UiObserver
from stagetune.tasks.runtime.ui_series import UiSeries
from stagetune.tasks.runtime.work import Work
from stagetune.training.pipeline.config.loading import load_config
from stagetune.training.pipeline.errors import StagetuneError, explain
from stagetune.training.pipeline.redaction import redact, redact_all
from stagetune.training.recipes import RECIPES

W = TypeVar("W", bound=Work)


def walk_as_flow_run(body: Callable[[W], object], prepare: Callable[[], W]) -> State[Any]:
    """Does the body's work with the server following, and returns the flow run's final state.

    `prepare` makes the work from a deployment's parameters. A command has made its own.
    """
    caller = CALLER.get()
    try:
        with caller.waiting() if caller else nullcontext():
            if not caller:
                _hide_secret_parameters()
                _supersede_missed_ticks()
            work = cast(W, caller.work) if caller else prepare()
            show_in_ui(work)
            work.walk(body)
    except Exception as error:
        shown = without_secrets(error)
        log_once(shown)
        return Failed(message=str(shown), data=shown)
    except BaseException:
        if caller:
            return stopped()
        raise  # whatever started this process reports the cancellation
    return Completed(message=redact(work.conclusion()), data=work.document())


def show_in_ui(work: Work) -> None:
    work.in_flow_run = True
    if isinstance(work, Run):
        work.observers.append(UiObserver(work))
    elif isinstance(work, Series):
        work.observers.append(UiSeries())


def run_name() -> str:
    if caller := CALLER.get():
        return caller.work.config.name
    parameters = current()[1].parameters
    if not (config := parameters.get("config")):
        return "demo"
    try:
        return load_config(RECIPES, config, parameters.get("overrides"))[1].name
    except Exception:  # the flow is about to meet the same error, and report it
        return Path(redact(config)).stem


def _hide_secret_parameters() -> None:
    """Someone may have typed a URL with a password into the run form, and the server keeps what it is given."""
    client, flow_run = current()
    if (hidden := redact_all(flow_run.parameters)) != flow_run.parameters:
        client.update_flow_run(flow_run.id, parameters=hidden)


def _supersede_missed_ticks() -> None:
    """This tick is about to read the newest data, which is all that the other overdue ones would do."""
    client, flow_run = current()
    if not (flow_run.auto_scheduled and flow_run.deployment_id):
        return
    overdue = filters.FlowRunFilter(
        deployment_id=filters.FlowRunFilterDeploymentId(any_=[flow_run.deployment_id]),
        state=filters.FlowRunFilterState(type=filters.FlowRunFilterStateType(any_=[StateType.SCHEDULED])),
        expected_start_time=filters.FlowRunFilterExpectedStartTime(before_=datetime.now(UTC)),
    )
    for tick in client.read_flow_runs(flow_run_filter=overdue):
        if tick.auto_scheduled and tick.parameters == flow_run.parameters:
            state: State[Any] = Cancelled(name="Superseded", message="Another tick has looked at the data since.")
            client.set_flow_run_state(tick.id, state)


def without_secrets(error: Exception) -> StagetuneError:
    known = explain(error)
    return type(known)(redact(known.cause), place=redact_all(known.place), fix=redact_all(known.fix))


def stopped() -> State[Any]:
    return Cancelled(message="Stopped. The next run carries on from where this one was.")
