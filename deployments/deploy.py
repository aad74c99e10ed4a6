"""`stagetune deploy`: registers deployments on a server that someone else runs, for a work pool or to run here."""

import os
import shlex
import signal
import sys
from collections.abc import Sequence

import httpx
from prefect.client.orchestration import get_client
from prefect.settings import get_current_settings

from stagetune.deployments.access import secure_service_folder
from stagetune.deployments.children import Child, counting_stop_signals, watch_until_told
from stagetune.deployments.connection import problem_with
from stagetune.deployments.definitions import HEARTBEAT_SECONDS, deployment, listing, watch_for_dead_runs
from stagetune.deployments.specs import read_specs
from stagetune.training.base.errors import InputError, StagetuneError
from stagetune.training.base.redaction import redact

# A worker's process loads Prefect before Stagetune, too late for the package to switch the telemetry off.
JOB_ENVIRONMENT = {
    "PREFECT_FLOWS_HEARTBEAT_FREQUENCY": str(HEARTBEAT_SECONDS),
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
}

# Prefect's runner cancels its run after three failed requests in a row. With these, each is tried for half an hour.
_RETRIES = "10"


def deploy_to_pool(configs: Sequence[str], pool: str) -> str:
    """Returns what to tell the user."""
    specs = read_specs(configs, runs_here=False)
    url = _server()
    with get_client(sync_client=True) as client:
        pools = [found.name for found in client.read_work_pools()]
        if pool not in pools:
            create = shlex.join(["prefect", "work-pool", "create", pool, "--type", "process"])
            fix = f"run `{create}`" + (f", or choose from: {', '.join(pools)}" if pools else "")
            fix += "; `--serve` needs no pool"
            raise InputError(f"the server has no work pool {pool!r}", place="--pool", fix=fix)
        options = {"work_pool_name": pool, "job_variables": {"env": JOB_ENVIRONMENT}}
        deployments = [deployment(client, spec, **options) for spec in specs]
    for each in deployments:
        each.apply()
    _try_to_watch_for_dead_runs()
    return (
        f"Registered with {redact(url)}:\n{listing(deployments)}\n\n"
        "On a machine that has Stagetune and sees these paths, start a worker:\n"
        f"  {shlex.join(['prefect', 'worker', 'start', '--pool', pool])}\n"
        f"Then start a run:\n  {specs[0].command}"
    )


def serve_here(configs: Sequence[str]) -> None:
    """Until Ctrl-C."""
    specs = read_specs(configs, runs_here=True)
    os.environ["PREFECT_API_URL"] = _server()
    os.environ.setdefault("PREFECT_CLIENT_MAX_RETRIES", _RETRIES)
    _try_to_watch_for_dead_runs()
    secure_service_folder()
    with counting_stop_signals() as signals:
        arguments = ["shared", *(spec.model_dump_json() for spec in specs)]
        runner = Child("runner", arguments, [], signal.SIGTERM, log=f"serve-{specs[0].name}")
        try:
            watch_until_told(signals, runner)
        finally:
            runner.stop(at_once=lambda: len(signals) > 1)


def _server() -> str:
    if not (url := get_current_settings().api.url):
        fix = "set it to your server's address, such as http://prefect.example.com:4200/api, or use `stagetune up`"
        raise InputError("no Prefect server is configured", place="PREFECT_API_URL", fix=fix)
    if problem := problem_with(url):
        raise StagetuneError(f"the Prefect server {problem}", place=url, fix="check the server and PREFECT_API_URL")
    return url


def _try_to_watch_for_dead_runs() -> None:
    """A user's role, or a Prefect Cloud plan, may not allow another automation."""
    try:
        with get_client(sync_client=True) as client:
            watch_for_dead_runs(client)
    except httpx.HTTPStatusError as error:
        refusal = f"The server refused the rule that marks dead runs as Crashed (HTTP {error.response.status_code})"
        print(f"{refusal}, so a killed run will go on showing as Running.", file=sys.stderr)
