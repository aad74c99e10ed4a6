"""The configs that `up` and `deploy` were given, checked before anything is started or registered."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from stagetune.training.engine.tracking import check_comet
from stagetune.training.pipeline.config.loading import load_config
from stagetune.training.pipeline.config.schema import Schedule
from stagetune.training.pipeline.errors import InputError
from stagetune.training.recipes import RECIPES

FLOW = "sequential-finetune"
DEFAULT = "default"


class Served(BaseModel):
    """One deployment."""

    name: str
    config: str
    schedule: Schedule | None = None

    @property
    def command(self) -> str:
        return shlex.join(["prefect", "deployment", "run", f"{FLOW}/{self.name}", "--watch"])


def read_served(paths: Sequence[str], *, runs_here: bool) -> list[Served]:
    served: dict[str, Served] = {}
    for path in paths:
        config = load_config(RECIPES, path)[1]
        file = str(Path(path).expanduser().absolute())
        if config.name in served and served[config.name].config != file:
            cause = f"{served[config.name].config} is also named {config.name!r}"
            raise InputError(cause, place=f"{path}, name", fix="give each config its own name")
        if config.name.endswith(".py"):
            raise InputError("Prefect would drop the .py", place=f"{path}, name", fix="set another name")
        if config.schedule:
            _check_schedule(config.schedule, path)
        if runs_here:
            check_comet(config)
        served[config.name] = Served(name=config.name, config=file, schedule=config.schedule)
    return list(served.values())


def listing(deployments: Sequence[Served]) -> str:
    width = max(len(served.name) for served in deployments)
    return "\n".join(
        f"  {FLOW}/{served.name:<{width}}  {served.config}"
        + (f'  (cron "{served.schedule.cron}", {served.schedule.timezone})' if served.schedule else "")
        for served in deployments
    )


def _check_schedule(schedule: Schedule, path: str) -> None:
    from prefect.client.schemas.schedules import CronSchedule

    try:
        CronSchedule(cron=schedule.cron)
    except ValueError:
        fix = 'give minute, hour, day, month and weekday, such as "0 6 * * 6" for Saturdays at 06:00'
        raise InputError(f"{schedule.cron!r} is not a cron line", place=f"{path}, schedule.cron", fix=fix) from None
