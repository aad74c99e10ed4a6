"""From the parameters of `sequential-finetune` to a run that is ready to start."""

from collections.abc import Sequence
from pathlib import Path

from stagetune.tasks.runtime.comet.tracking import track
from stagetune.tasks.runtime.driver import RunDriver
from stagetune.tasks.runtime.journal import Journal
from stagetune.tasks.runtime.launch.launcher import launch
from stagetune.tasks.runtime.run import DryRun
from stagetune.training.config.overrides import Overrides
from stagetune.training.pipeline.demo import place_demo
from stagetune.training.pipeline.observer import Observer
from stagetune.training.recipes import RECIPES, load_plan
from stagetune.training.registry.incumbents import Incumbents
from stagetune.training.store.store import user_folder


def prepare(
    config: str | Path, overrides: Overrides, force: str | Sequence[str], observers: Sequence[Observer] = ()
) -> RunDriver:
    plan = load_plan(config, overrides)
    stages = (force if isinstance(force, str) else " ".join(force)).split()
    run = RunDriver(plan, Incumbents(plan, config), launch, observers, stages)
    track(run.journal)
    return run


def dry_run(config: str | Path, overrides: Overrides) -> DryRun:
    plan = load_plan(config, overrides)
    return DryRun(Journal(plan), Incumbents(plan))


def demo_config() -> Path:
    """What a deployment runs when it has no config. It is written once, so edits to it stay."""
    folder = user_folder().absolute() / "demo"
    return next(folder.glob("*.yaml"), None) or place_demo(RECIPES["forecast"], folder)
