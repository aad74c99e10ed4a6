"""The flow run as the server knows it: its name, its parameters, its place in the queue and its final state."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas import filters
from prefect.client.schemas.objects import FlowRun, State, StateType
from prefect.context import FlowRunContext
from prefect.states import Cancelled, Completed, Failed

from stagetune.training.pipeline.config.loading import load_config
from stagetune.training.pipeline.errors import StagetuneError, explain
from stagetune.training.pipeline.outcome import RunResult
from stagetune.training.pipeline.redaction import redact, redact_all
from stagetune.training.pipeline.stage import PROMOTE
from stagetune.training.recipes import RECIPES


def current() -> tuple[SyncPrefectClient, FlowRun]:
    context = FlowRunContext.get()
    assert context and context.flow_run and isinstance(context.client, SyncPrefectClient), "not inside the flow"
    return context.client, context.flow_run


def run_name() -> str:
    parameters = current()[1].parameters
    if not (config := parameters.get("config")):
        return "demo"
    try:
        return load_config(RECIPES, config, parameters.get("overrides"))[1].name
    except Exception:  # the flow is about to meet the same error, and report it
        return Path(redact(config)).stem


def hide_secret_parameters() -> None:
    """Someone may have typed a URL with a password into the run form, and the server keeps what it is given."""
    client, flow_run = current()
    if (hidden := redact_all(flow_run.parameters)) != flow_run.parameters:
        client.update_flow_run(flow_run.id, parameters=hidden)


def supersede_missed_ticks() -> None:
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


def completed(result: RunResult) -> State[Any]:
    decision = next(outcome.summary for outcome in result.stages if outcome.name == PROMOTE)
    return Completed(message=decision, data=result.document())


def failed(error: Exception) -> State[Any]:
    shown = without_secrets(error)
    return Failed(message=str(shown), data=shown)


def stopped() -> State[Any]:
    return Cancelled(message="Stopped. The next run carries on from where this one was.")
