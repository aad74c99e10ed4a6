"""From the parameters of `sequential-finetune` to a run that is ready to start."""

import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from stagetune.tasks.runtime.comet.tracking import track
from stagetune.tasks.runtime.driver import RunDriver
from stagetune.tasks.runtime.endings import fail_early
from stagetune.tasks.runtime.journal import Journal, Observer
from stagetune.tasks.runtime.launch.launcher import launch
from stagetune.tasks.runtime.run import DryRun
from stagetune.training.base.errors import InputError
from stagetune.training.config.overrides import Overrides
from stagetune.training.files.output import writing
from stagetune.training.pipeline.loading import ConfigSource, load_config
from stagetune.training.pipeline.plan import Plan
from stagetune.training.pipeline.protection import protect_place
from stagetune.training.pipeline.recipe import Recipe
from stagetune.training.recipes import RECIPES, load_plan
from stagetune.training.registry.incumbents import Incumbents
from stagetune.training.store.store import user_folder


def prepare(
    config: ConfigSource, overrides: Overrides, force: str | Sequence[str], observers: Sequence[Observer] = ()
) -> RunDriver:
    """For a command or a Python call."""
    recipe, settings = load_config(RECIPES, config, overrides)
    try:
        return _run_of(Plan(recipe, settings), config, force, observers)
    except Exception as error:
        fail_early("run", settings, error, is_deployed=False)
        raise


def deployed_run(config: str, overrides: Overrides, force: str | Sequence[str]) -> RunDriver:
    file = config or demo_config()
    return _run_of(load_plan(file, overrides), file, force, ())


def _run_of(plan: Plan, config: ConfigSource, force: str | Sequence[str], observers: Sequence[Observer]) -> RunDriver:
    stages = (force if isinstance(force, str) else " ".join(force)).split()
    run = RunDriver(plan, Incumbents(plan, config), launch, observers, stages)
    track(run.journal)
    return run


def dry_run(config: ConfigSource, overrides: Overrides) -> DryRun:
    plan = load_plan(config, overrides)
    return DryRun(Journal(plan), Incumbents(plan))


def demo_config() -> Path:
    """What a deployment runs when it has no config. It is written once, so edits to it stay."""
    folder = user_folder().absolute() / "demo"
    return next(folder.glob("*.yaml"), None) or place_demo(RECIPES["forecast"], folder)


def place_demo(recipe: Recipe[Any], folder: Path) -> Path:
    """Replaces nothing in the folder, and returns the config. A demo that is already there keeps any edits."""
    with tempfile.TemporaryDirectory() as made:
        config = recipe.write_demo(Path(made))
        files = sorted(filter(Path.is_file, Path(made).rglob("*")), key=lambda file: file == config)  # the config last
        contents = {folder / file.relative_to(made): file.read_bytes() for file in files}
    *_, placed = contents
    protect_place(placed)
    for path, content in () if placed.exists() else contents.items():
        if path.exists() and path.read_bytes() != content:
            raise InputError("the demo would replace this file", place=str(path), fix="choose another --folder")
    for path, content in contents.items():
        if not path.exists():
            with writing(path) as stream:
                stream.write(content)
    return placed
