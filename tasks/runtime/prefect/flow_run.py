"""The flow run as the server knows it: its parameters, its place in the queue and its final state."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from datetime import UTC, datetime
from typing import Any, TypeVar, cast

from prefect.client.schemas import filters
from prefect.client.schemas.objects import State, StateType
from prefect.events import emit_event
from prefect.exceptions import Pause
from prefect.states import Cancelled, Completed, Failed

from stagetune.tasks.runtime.prefect.caller import CALLER
from stagetune.tasks.runtime.prefect.failure_logs import log_once
from stagetune.tasks.runtime.prefect.run_names import config_of_run, mark_idle
from stagetune.tasks.runtime.prefect.server import current
from stagetune.tasks.runtime.prefect.ui import UiObserver
from stagetune.tasks.runtime.prefect.ui_series import UiSeries
from stagetune.tasks.runtime.run import Run
from stagetune.tasks.runtime.series import Series
from stagetune.tasks.runtime.work import Work
from stagetune.training.base.errors import StagetuneError, explain
from stagetune.training.base.redaction import redact, redact_all
from stagetune.training.config.schema import Config
from stagetune.training.registry.registry import Registry
from stagetune.training.report.versions import live_sentence
from stagetune.training.store.store import Store

W = TypeVar("W", bound=Work)
STOPPED = "Stopped. The next run carries on from where this one was."


def walk_as_flow_run(body: Callable[[W], object], prepare: Callable[[], W]) -> State[Any]:
    """Does the body's work with the server following, and returns the flow run's final state.

    `prepare` makes the work from a deployment's parameters. A command has made its own.
    """
    caller, work = CALLER.get(), None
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
        message = _with_live_version(str(shown), work.config if work else config_of_run(), "\n")
        log_once(shown, message)
        return Failed(message=message, data=shown)
    except BaseException as error:
        if caller:
            return Cancelled(message=_with_live_version(STOPPED, caller.work.config))
        if isinstance(error, Pause):
            _end_heartbeats()
        raise  # whatever started this process reports the cancellation
    if not work.has_news:
        with suppress(Exception):  # the server may have gone
            mark_idle(work.config)
    message = _with_live_version(f"{redact(work.conclusion()).removesuffix('.')}.", work.config)
    return Completed(message=message, data=work.document())


def _end_heartbeats() -> None:
    """One that was sent after Suspend, with nothing to follow it, would have the run marked as Crashed."""
    emit_event("prefect.flow-run.stopped", {"prefect.resource.id": f"prefect.flow-run.{current()[1].id}"})


def show_in_ui(work: Work) -> None:
    work.in_flow_run = True
    if isinstance(work, Run):
        work.observers.append(UiObserver(work))
    elif isinstance(work, Series):
        work.observers.append(UiSeries(work))


def _with_live_version(message: str, config: Config | None, gap: str = " ") -> str:
    with suppress(OSError, StagetuneError):  # the store may be what has failed
        if config:
            return f"{message}{gap}{live_sentence(Registry(Store(config.runtime).storage, config.name).state())}"
    return message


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
