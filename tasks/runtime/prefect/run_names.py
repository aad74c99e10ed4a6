"""A flow run is named after its config, unless someone has named it."""

from pathlib import Path
from typing import Any

from stagetune.tasks.runtime.prefect.caller import CALLER
from stagetune.tasks.runtime.prefect.server import current
from stagetune.training.base.redaction import redact
from stagetune.training.config.overrides import Overrides
from stagetune.training.config.schema import Config
from stagetune.training.pipeline.loading import load_config
from stagetune.training.recipes import RECIPES

_IDLE = " (nothing new)"


def run_name() -> str:
    if caller := CALLER.get():
        return caller.work.config.name
    flow_run = current()[1]
    if not (flow_run.auto_scheduled or _is_made_up(flow_run.name)):
        return flow_run.name.removesuffix(_IDLE)  # on a retry there may be something
    config = config_of_run()
    return config.name if config else Path(redact(flow_run.parameters.get("config") or "demo")).stem


def config_of_run() -> Config | None:
    """Without the overrides if they are at fault, as the flow will report."""
    parameters = current()[1].parameters
    attempts: list[Overrides] = [parameters.get("overrides"), None]
    for overrides in attempts if parameters.get("config") else ():
        try:
            return load_config(RECIPES, parameters["config"], overrides)[1]
        except Exception:
            continue
    return None


def mark_idle(config: Config) -> None:
    client, flow_run = current()
    if flow_run.name == config.name:
        client.set_flow_run_name(flow_run.id, config.name + _IDLE)


def _is_made_up(name: str) -> bool:
    """The server keeps no sign that it chose the name itself, but it draws two words from these lists."""
    from coolname.data import config

    lists: Any = config.values()
    words = {word for entry in lists for word in entry.get("words", ())}
    return name.count("-") == 1 and words.issuperset(name.split("-"))
