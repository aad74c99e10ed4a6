"""From the flow's parameters to a run that is ready to start. Imports no Prefect."""

from collections.abc import Sequence
from pathlib import Path

from stagetune.tasks.launcher import launch
from stagetune.training.pipeline.config.loading import load_config
from stagetune.training.pipeline.config.overrides import Overrides
from stagetune.training.pipeline.observer import Observer
from stagetune.training.pipeline.plan import Plan
from stagetune.training.pipeline.run import Run
from stagetune.training.recipes import RECIPES


def prepare(config: str | Path, overrides: Overrides, force: Sequence[str], observers: Sequence[Observer] = ()) -> Run:
    """Raises InputError for whatever can be seen to be wrong before any work is done."""
    recipe, settings = load_config(RECIPES, config, overrides)
    return Run(Plan(recipe, settings, committed=True), launch, observers, force)
