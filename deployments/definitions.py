"""What is registered with a Prefect server: the deployments, and the automation that notices a dead run."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import timedelta
from importlib.metadata import version
from typing import Any, cast

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import DeploymentScheduleCreate, DeploymentUpdate
from prefect.client.schemas.objects import DeploymentSchedule, StateType
from prefect.client.schemas.responses import DeploymentResponse
from prefect.client.schemas.schedules import CronSchedule, IntervalSchedule
from prefect.deployments.runner import RunnerDeployment
from prefect.events.actions import ChangeFlowRunState
from prefect.events.schemas.automations import AutomationCore, EventTrigger, Posture
from prefect.events.schemas.events import ResourceSpecification
from prefect.exceptions import ObjectNotFound
from prefect.types.entrypoint import EntrypointType

from stagetune.deployments.specs import DeploymentSpec
from stagetune.flows import flow_named
from stagetune.training.config.schema import Schedule

HEARTBEAT_SECONDS = 30
TAG = "stagetune"
"""On runs that send a heartbeat that often. Prefect's default is too slow for the automation, so it needs telling."""

_OF_THE_CONFIG = "config"  # the slug of the schedule that a config gives
_LEFT_OUT = "left-out"  # a tag, which tells our pause from a person's
_CRASH_AUTOMATION = "Stagetune: mark dead runs as Crashed"


def deployment(client: SyncPrefectClient, spec: DeploymentSpec, **options: Any) -> RunnerDeployment:
    """Ready to be registered. What was done to it in the UI stays: added schedules, and pauses."""
    flow, schedules, paused = flow_named(spec.flow), [], False
    with suppress(ObjectNotFound):
        earlier = client.read_deployment_by_name(spec.full_name)
        paused = earlier.paused and _LEFT_OUT not in earlier.tags
        schedules = earlier.schedules
        for own in schedules:
            if own.slug == _OF_THE_CONFIG and not spec.schedule:  # an update removes no schedule that has a slug
                client.delete_deployment_schedule(earlier.id, own.id)
    return RunnerDeployment.from_flow(
        flow,
        name=spec.name,
        description=cast(str, flow.description).partition("\n")[0],
        parameters={"config": spec.config},
        schedules=_with_the_configs(schedules, spec.schedule),
        concurrency_limit=1,  # further runs wait their turn
        paused=paused,
        tags=[TAG],
        version=version("stagetune"),
        version_type=cast(Any, "prefect:simple"),  # otherwise Prefect records the working folder's git remote
        entrypoint_type=EntrypointType.MODULE_PATH,
        **options,
    )


def _with_the_configs(earlier: Sequence[DeploymentSchedule], wanted: Schedule | None) -> list[DeploymentScheduleCreate]:
    """One with no name and the config's times is the config's: an earlier release registered it so."""
    cron = CronSchedule(cron=wanted.cron, timezone=wanted.timezone) if wanted else None
    own = [it for it in earlier if it.slug == _OF_THE_CONFIG or (it.schedule == cron and not it.slug)]
    added = [
        DeploymentScheduleCreate(schedule=it.schedule, active=it.active, slug=it.slug, parameters=it.parameters)
        for it in earlier
        if it not in own
    ]
    if cron is None:
        return added
    return [DeploymentScheduleCreate(schedule=cron, active=all(it.active for it in own), slug=_OF_THE_CONFIG), *added]


def pause_until_it_returns(client: SyncPrefectClient, left_out: DeploymentResponse) -> None:
    if not left_out.paused:
        client.update_deployment(left_out.id, DeploymentUpdate(paused=True, tags=[*left_out.tags, _LEFT_OUT]))


def listing(deployments: Sequence[RunnerDeployment]) -> str:
    width = max(len(it.full_name) for it in deployments)
    return "\n".join(
        "  ".join([f"  {it.full_name:<{width}}", it.parameters["config"], *_notes(it)]) for it in deployments
    )


def _notes(deployment: RunnerDeployment) -> Iterator[str]:
    if deployment.paused and not deployment.schedules:
        yield "(paused)"
    for each in deployment.schedules or ():
        match times := each.schedule:
            case CronSchedule():
                words = [f'cron "{times.cron}"', times.timezone or "UTC"]
            case IntervalSchedule():
                words = [f"every {times.interval}"]
            case _:
                words = ["a recurrence rule"]
        words += ["added in the UI"] * (each.slug != _OF_THE_CONFIG)
        yield f"({'' if each.active and not deployment.paused else 'paused: '}{', '.join(words)})"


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
