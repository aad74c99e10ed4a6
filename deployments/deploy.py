"""`stagetune deploy`: registers deployments for a work pool on a server that someone else runs."""

import shlex
from collections.abc import Sequence

from prefect.client.orchestration import get_client
from prefect.settings import get_current_settings

from stagetune.deployments.connection import problem_with
from stagetune.deployments.definitions import HEARTBEAT_SECONDS, deployment, watch_for_dead_runs
from stagetune.deployments.specs import listing, read_specs
from stagetune.training.pipeline.errors import InputError, StagetuneError
from stagetune.training.pipeline.redaction import redact

# A worker's process loads Prefect before Stagetune, too late for the package to switch the telemetry off.
JOB_ENVIRONMENT = {
    "PREFECT_FLOWS_HEARTBEAT_FREQUENCY": str(HEARTBEAT_SECONDS),
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "DO_NOT_TRACK": "1",
}


def deploy_to_pool(configs: Sequence[str], pool: str) -> str:
    """Returns what to tell the user."""
    deployments = read_specs(configs, runs_here=False)
    if not (url := get_current_settings().api.url):
        fix = "set it to your server's address, such as http://prefect.example.com:4200/api, or use `stagetune up`"
        raise InputError("no Prefect server is configured", place="PREFECT_API_URL", fix=fix)
    if problem := problem_with(url):
        raise StagetuneError(f"the Prefect server {problem}", place=url, fix="check the server and PREFECT_API_URL")

    with get_client(sync_client=True) as client:
        pools = [found.name for found in client.read_work_pools()]
        if pool not in pools:
            create = shlex.join(["prefect", "work-pool", "create", pool, "--type", "process"])
            fix = f"run `{create}`" + (f", or choose from: {', '.join(pools)}" if pools else "")
            raise InputError(f"the server has no work pool {pool!r}", place="--pool", fix=fix)
        for spec in deployments:
            deployment(spec, work_pool_name=pool, job_variables={"env": JOB_ENVIRONMENT}).apply()
        watch_for_dead_runs(client)
    return (
        f"Registered with {redact(url)}:\n{listing(deployments)}\n\n"
        "On a machine that has Stagetune and sees these paths, start a worker:\n"
        f"  {shlex.join(['prefect', 'worker', 'start', '--pool', pool])}\n"
        f"Then start a run:\n  {deployments[0].command}"
    )
