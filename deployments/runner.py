"""`python -m stagetune.deployments.runner own|shared SPEC...`: registers deployments, and runs them one at a time.

The server is `up`'s own, or one that is shared with other people, whose runs are none of this process's business.
"""

import asyncio
import os
import shlex
import signal
import sys
import tempfile
import time
from contextlib import suppress
from datetime import UTC, datetime
from uuid import UUID

from prefect.client.orchestration import SyncPrefectClient, get_client
from prefect.client.schemas import filters
from prefect.client.schemas.objects import StateType
from prefect.events.clients import get_events_subscriber
from prefect.events.filters import EventFilter, EventNameFilter, EventRelatedFilter
from prefect.runner import Runner
from prefect.states import Crashed

from stagetune.deployments.address import login_for, service_folder
from stagetune.deployments.connection import problem_with
from stagetune.deployments.definitions import (
    HEARTBEAT_SECONDS,
    TAG,
    deployment,
    listing,
    pause_until_it_returns,
    watch_for_dead_runs,
)
from stagetune.deployments.specs import DeploymentSpec
from stagetune.flows import KINDS
from stagetune.tasks.runtime.endings import on_stderr
from stagetune.tasks.runtime.prefect import patches  # noqa: F401  (this is the process that listens for Cancel)
from stagetune.tasks.runtime.prefect.artifacts import ROOT, announce_pages
from stagetune.training.base.errors import StagetuneError
from stagetune.training.base.redaction import redact
from stagetune.training.pipeline import alerts
from stagetune.training.pipeline.loading import load_config
from stagetune.training.recipes import RECIPES

_PASSWORD = "PREFECT_API_AUTH_STRING"
_KILLED = "`stagetune up` was killed during this run."
_UNFINISHED = [StateType.PENDING, StateType.RUNNING, StateType.CANCELLING]
_TOLD_STATES = ("Running", "Completed", "Stale", "Failed", "Suspended", "Cancelled", "Crashed")
_SHARED_POLL_SECONDS = 10  # Prefect's default; Prefect Cloud limits the rate of requests


class _Served:
    """A deployment, for whose runs this process sends the alerts that they cannot send themselves."""

    def __init__(self, spec: DeploymentSpec) -> None:
        self._spec = spec
        self._at_the_start = load_config(RECIPES, spec.config)[1]

    def run_ended(self, state: str, message: str) -> None:
        """One that has died says nothing, and one whose config no longer loads knows no address."""
        config = self._at_the_start
        with suppress(StagetuneError):
            config = load_config(RECIPES, self._spec.config)[1]
            if state != "Crashed":
                return
        for problem in alerts.send(config, alerts.of_ending(KINDS[self._spec.flow], StagetuneError(message))):
            on_stderr(problem)


def _clear_up_after_the_last_time(client: SyncPrefectClient, served: dict[str, _Served]) -> None:
    """Only one `up` uses this database, so nothing is behind its unfinished runs or its other deployments."""
    tagged = filters.DeploymentFilter(tags=filters.DeploymentFilterTags(all_=[TAG]))
    for earlier in client.read_deployments(deployment_filter=tagged):
        if earlier.work_pool_name:
            continue
        if not (own := served.get(f"{client.read_flow(earlier.flow_id).name}/{earlier.name}")):
            pause_until_it_returns(client, earlier)
        unfinished = filters.FlowRunFilter(
            deployment_id=filters.FlowRunFilterDeploymentId(any_=[earlier.id]),
            state=filters.FlowRunFilterState(type=filters.FlowRunFilterStateType(any_=_UNFINISHED)),
        )
        for run in client.read_flow_runs(flow_run_filter=unfinished):
            client.set_flow_run_state(run.id, Crashed(message=_KILLED), force=True)
            _crash_unfinished_stages(run.id)
            if own:
                own.run_ended("Crashed", _KILLED)


def _crash_unfinished_stages(flow_run: UUID) -> None:
    with get_client(sync_client=True) as client:
        of_this_run = filters.FlowRunFilter(id=filters.FlowRunFilterId(any_=[flow_run]))
        for stage in client.read_task_runs(flow_run_filter=of_this_run):
            if stage.state_type in _UNFINISHED:
                client.set_task_run_state(stage.id, Crashed(message="Its run's process died."), force=True)


def _welcome(url: str, listed: str, command: str, shared: bool) -> str:
    heading, exports = f"Serving for {redact(url)}:\n", ""
    if not shared:
        site, generated = url.removesuffix("/api"), login_for(url).get(_PASSWORD)
        heading = f"Stagetune is up: {site}\nModels and reports: {site}{ROOT}/\n"
        exports = f"  export PREFECT_API_URL={shlex.quote(url)}\n"
        if generated:
            heading += f"Your browser will ask for this password: {generated}\nIt is kept in {service_folder()}\n"
        if _PASSWORD in os.environ:
            exports += f"  export {_PASSWORD}={shlex.quote(generated or 'USER:PASSWORD')}\n"
    start = f"Start a run from another terminal:\n{exports}  {command}"
    return f"{heading}\n{listed}\n\n{start}\n\nCtrl-C stops it.\n"


async def _tell_of_runs(served: dict[str, _Served], shared: bool) -> None:
    """`served` is by resource id."""
    since = datetime.now(UTC)
    names = EventNameFilter(name=[f"prefect.flow-run.{name}" for name in _TOLD_STATES])
    changes = EventFilter(event=names, related=EventRelatedFilter(id=list(served)) if shared else None)
    async with get_events_subscriber(changes) as events:
        async for event in events:
            if event.occurred < since:
                continue
            state = event.event.rpartition(".")[2]
            message = event.resource.get("prefect.state-message") or ""
            line = " ".join(f"{event.resource.name}: {state}. {message}".split())
            with suppress(OSError):  # the terminal may have gone
                print(f"{event.occurred.astimezone():%b %d %H:%M:%S}  {repr(line)[1:-1]}", flush=True)
            if state in ("Failed", "Crashed"):
                for own in (served[it.id] for it in event.related if it.id in served):
                    await asyncio.to_thread(own.run_ended, state, message or state)
            if state == "Crashed":
                await asyncio.to_thread(_crash_unfinished_stages, UUID(event.resource.id.rpartition(".")[2]))


async def _run_until_sigterm(runner: Runner, served: dict[str, _Served], shared: bool) -> None:
    async def keep_telling() -> None:
        while True:
            with suppress(Exception):  # the server may be restarting
                await _tell_of_runs(served, shared)
            await asyncio.sleep(_SHARED_POLL_SECONDS)

    telling = asyncio.create_task(keep_telling())
    await runner.start()
    telling.cancel()


def main() -> None:
    # Sent if `up` is killed. The server goes too, and a polite stop would spend minutes trying to reach it.
    signal.signal(signal.SIGUSR1, lambda *_: os.killpg(os.getpid(), signal.SIGKILL))
    shared, specs = sys.argv[1] == "shared", [DeploymentSpec.model_validate_json(spec) for spec in sys.argv[2:]]
    url = os.environ["PREFECT_API_URL"]
    while problem_with(url):  # if the server dies instead, `up` stops this process
        time.sleep(0.5)
    tempfile.tempdir = str(service_folder())  # or Prefect works below /tmp/runner_storage, which anyone can make first
    # One run at a time, since each expects the machine's processors and memory for itself.
    runner = Runner(
        "stagetune",
        limit=1,
        query_seconds=_SHARED_POLL_SECONDS if shared else 1,
        prefetch_seconds=0,
        heartbeat_seconds=HEARTBEAT_SECONDS,
        pause_on_shutdown=False,  # so that a run missed while `up` was stopped is made up for
    )
    served = {spec.full_name: _Served(spec) for spec in specs}
    if not shared:
        with get_client(sync_client=True) as client:
            _clear_up_after_the_last_time(client, served)
            watch_for_dead_runs(client)
        announce_pages(load_config(RECIPES, file)[1] for file in {spec.config for spec in specs})
    with get_client(sync_client=True) as client:
        deployments = [deployment(client, spec) for spec in specs]
    by_id = {f"prefect.deployment.{runner.add_deployment(one)}": served[one.full_name] for one in deployments}
    print(_welcome(url, listing(deployments), specs[0].command, shared), flush=True)
    asyncio.run(_run_until_sigterm(runner, by_id, shared))


if __name__ == "__main__":
    main()
