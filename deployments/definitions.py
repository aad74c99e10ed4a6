"""What is registered with a Prefect server: the deployments, and the automation that notices a dead run."""

from datetime import timedelta
from importlib.metadata import version
from typing import Any, cast

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import StateType
from prefect.deployments.runner import RunnerDeployment
from prefect.events.actions import ChangeFlowRunState
from prefect.events.schemas.automations import AutomationCore, EventTrigger, Posture
from prefect.events.schemas.events import ResourceSpecification
from prefect.schedules import Cron
from prefect.types.entrypoint import EntrypointType

from stagetune.deployments.specs import DeploymentSpec
from stagetune.flows import flow_named

HEARTBEAT_SECONDS = 30
TAG = "stagetune"
"""On runs that send a heartbeat that often. Prefect's default is too slow for the automation, so it needs telling."""

_CRASH_AUTOMATION = "Stagetune: mark dead runs as Crashed"


def deployment(spec: DeploymentSpec, **options: Any) -> RunnerDeployment:
    flow, schedule = flow_named(spec.flow), spec.schedule
    return RunnerDeployment.from_flow(
        flow,
        name=spec.name,
        description=cast(str, flow.description).partition("\n")[0],
        parameters={"config": spec.config},
        schedules=[Cron(schedule.cron, timezone=schedule.timezone)] if schedule else [],
        concurrency_limit=1,  # further runs wait their turn
        paused=False,
        tags=[TAG],
        version=version("stagetune"),
        version_type=cast(Any, "prefect:simple"),  # otherwise Prefect records the working folder's git remote
        entrypoint_type=EntrypointType.MODULE_PATH,
        **options,
    )


def watch_for_dead_runs(client: SyncPrefectClient) -> None:
    """A killed process cannot report its own end, so the server would show it as Running for ever."""
    if client.read_automations_by_name(_CRASH_AUTOMATION):
        return
    silence = 3 * HEARTBEAT_SECONDS
    trigger = EventTrigger(
        match_related=ResourceSpecification(
            {"prefect.resource.id": f"prefect.tag.{TAG}", "prefect.resource.role": "tag"}
        ),
        after={"prefect.flow-run.heartbeat"},
        expect={"prefect.flow-run.*"},
        for_each={"prefect.resource.id"},
        posture=Posture.Proactive,
        within=timedelta(seconds=silence),
    )
    message = f"No sign of life for {silence} seconds. The next run resumes from the newest checkpoint."
    action = ChangeFlowRunState(state=StateType.CRASHED, name="Crashed", message=message)
    client.create_automation(AutomationCore(name=_CRASH_AUTOMATION, trigger=trigger, actions=[action]))
