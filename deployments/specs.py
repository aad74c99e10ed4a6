"""The configs that `up` and `deploy` were given, checked before anything is started or registered."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from stagetune.flows import FINETUNE, FORECAST, SWEEP, WALK_FORWARD
from stagetune.tasks.runtime.comet.tracking import check_comet
from stagetune.training.base.errors import InputError
from stagetune.training.config.schema import Config, Schedule
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.pipeline.alerts import check_addresses
from stagetune.training.pipeline.loading import load_config
from stagetune.training.recipes import RECIPES

DEFAULT = "default"


class DeploymentSpec(BaseModel):
    flow: str = FINETUNE
    name: str
    config: str
    schedule: Schedule | None = None

    @property
    def full_name(self) -> str:
        return f"{self.flow}/{self.name}"

    @property
    def command(self) -> str:
        return shlex.join(["prefect", "deployment", "run", self.full_name, "--watch"])


def read_specs(paths: Sequence[str], *, runs_here: bool) -> list[DeploymentSpec]:
    """A deployment for each flow of each config. The first config's `sequential-finetune` comes first."""
    specs: dict[str, DeploymentSpec] = {}
    files: dict[str, str] = {}
    for path in paths:
        config = load_config(RECIPES, path)[1]
        file = str(Path(path).expanduser().absolute())
        if files.setdefault(config.name, file) != file:
            cause = f"{files[config.name]} is also named {config.name!r}"
            raise InputError(cause, place=f"{path}, name", fix="give each config its own name")
        if config.name.endswith(".py"):
            raise InputError("Prefect would drop the .py", place=f"{path}, name", fix="set another name")
        if runs_here:
            check_comet(config)
            check_addresses(config)
        for flow, schedule in _flows_of(config).items():
            if schedule:
                _check_schedule(schedule, f"{path}, {'forecast' if flow == FORECAST else 'schedule'}.cron")
            spec = DeploymentSpec(flow=flow, name=config.name, config=file, schedule=schedule)
            specs[spec.full_name] = spec
    return list(specs.values())


def _flows_of(config: Config) -> dict[str, Schedule | None]:
    flows = {FINETUNE: config.schedule}
    if isinstance(config, ForecastConfig):
        flows |= ({FORECAST: config.forecast} if config.forecast else {}) | {WALK_FORWARD: None}
    return flows | {SWEEP: None}


def _check_schedule(schedule: Schedule, place: str) -> None:
    from prefect.client.schemas.schedules import CronSchedule

    try:
        CronSchedule(cron=schedule.cron)
    except ValueError:
        fix = 'give minute, hour, day, month and weekday, such as "0 6 * * 6" for Saturdays at 06:00'
        raise InputError(f"{schedule.cron!r} is not a cron line", place=place, fix=fix) from None
