"""Runs a flow in this process. Whatever becomes of a Prefect server that follows it, it ends as it would alone."""

import signal
import sys
from contextlib import suppress
from contextvars import copy_context
from typing import Any

from prefect import tags
from prefect.client.orchestration import get_client
from prefect.exceptions import TerminationSignal

from stagetune.deployments.address import login_for, server_urls
from stagetune.deployments.connection import prefect_settings, problem_with
from stagetune.flows import KINDS, body_of, flow_named
from stagetune.tasks.runtime.driver import Driver
from stagetune.tasks.runtime.endings import carry_out
from stagetune.tasks.runtime.prefect.context import CALLER, Caller
from stagetune.tasks.runtime.prefect.patches import drop_unsent_events
from stagetune.training.base.redaction import redact, redact_all
from stagetune.training.config.overrides import Overrides, parse_overrides
from stagetune.training.pipeline.loading import ConfigSource, file_of


def run_locally(flow: str, driver: Driver, config: ConfigSource, overrides: Overrides, **others: Any) -> dict[str, Any]:
    """Returns the driver's document. The arguments after `driver` are only what a server shows as the parameters."""
    shown = [f"{key}={value}" for key, value in parse_overrides(overrides).items()]
    parameters = redact_all({"config": str(file_of(config) or "(a dict)"), "overrides": shown, **others})
    for url in server_urls():
        with prefect_settings(**login_for(url)):
            if (problem := problem_with(url) or _run_with_server(flow, Caller(driver), url, parameters)) is None:
                return driver.document()
        print(redact(f"The Prefect server at {url} {problem}; running without it."), file=sys.stderr)
    # The flow would start a temporary server that no one can look at: ten seconds, and an orphan after kill -9.
    carry_out(KINDS[flow], driver, body_of(flow))
    return driver.document()


def _run_with_server(flow: str, caller: Caller, url: str, parameters: dict[str, Any]) -> str | None:
    """Raises what the run raised. If the server cannot be used, returns why, and nothing has been run."""
    from stagetune.deployments.definitions import HEARTBEAT_SECONDS, TAG, watch_for_dead_runs

    settings = prefect_settings(
        PREFECT_API_URL=url, PREFECT_FLOWS_HEARTBEAT_FREQUENCY=HEARTBEAT_SECONDS, PREFECT_CLIENT_MAX_RETRIES=2
    )
    with settings, tags(TAG):
        with suppress(Exception), get_client(sync_client=True) as client:  # a user may not be allowed to
            watch_for_dead_runs(client)
        context = copy_context()
        context.run(CALLER.set, caller)
        try:
            context.run(lambda: flow_named(flow)(**parameters, return_state=True))
        except Exception as error:
            if not caller.started:
                return f"did not take the run ({type(error).__name__})"
            drop_unsent_events()
            caller.driver.warn(f"The Prefect server at {url} did not get the end of this run. The store has all of it.")
    if isinstance(caller.raised, TerminationSignal):
        signal.raise_signal(signal.SIGTERM)  # Prefect took the signal over during the flow; now its owner gets it
    if caller.raised:
        raise caller.raised
    return None
