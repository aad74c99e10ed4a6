"""From the flow's parameters to a walk that is ready to start."""

from collections.abc import Sequence
from pathlib import Path

from stagetune.tasks.runtime.comet.tracking import CometTracker, check_comet
from stagetune.tasks.runtime.launch.launcher import launch
from stagetune.tasks.runtime.run import Run
from stagetune.tasks.runtime.walk import Preview
from stagetune.training.config.overrides import Overrides
from stagetune.training.pipeline.demo import place_demo
from stagetune.training.pipeline.loading import load_config
from stagetune.training.pipeline.observer import Observer
from stagetune.training.pipeline.plan import Plan
from stagetune.training.recipes import RECIPES
from stagetune.training.registry.incumbents import Incumbents
from stagetune.training.store.store import user_folder


def prepare(
    config: str | Path, overrides: Overrides, force: str | Sequence[str], observers: Sequence[Observer] = ()
) -> Run:
    """Raises InputError for whatever can be seen to be wrong before any work is done."""
    plan = Plan(*load_config(RECIPES, config, overrides))
    stages = (force if isinstance(force, str) else " ".join(force)).split()
    return tracked(Run(plan, Incumbents(plan, config), launch, observers, stages))


def tracked(run: Run) -> Run:
    check_comet(run.config)
    if comet := run.config.tracking.comet:
        run.observers.insert(0, CometTracker(run, comet))  # first, so the others see its warnings
    return run


def preview(config: str | Path, overrides: Overrides) -> Preview:
    plan = Plan(*load_config(RECIPES, config, overrides))
    return Preview(plan, Incumbents(plan))


def demo_config() -> Path:
    """What a deployment runs when it has no config. It is written once, so edits to it stay."""
    folder = user_folder().absolute() / "demo"
    return next(folder.glob("*.yaml"), None) or place_demo(RECIPES["forecast"], folder)
