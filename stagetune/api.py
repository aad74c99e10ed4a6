"""The Python API. Imports wait until a function is called, so that `import stagetune` and `--help` are instant."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

Overrides = Sequence[str] | Mapping[str, Any] | None


def run(config: str | Path, overrides: Overrides = None, *, force: str | Sequence[str] = ()) -> dict[str, Any]:
    """Runs the pipeline and returns what `stagetune run --json` prints.

    `overrides` are KEY=VALUE texts or a mapping from dotted keys. `force` names stages to run although they are done.
    Raises InputError for a bad config or bad data, and StagetuneError when a stage fails.
    """
    from stagetune.deployments.here import run_here
    from stagetune.tasks.runtime.preparation import prepare

    forced = [force] if isinstance(force, str) else force
    prepared = prepare(config, overrides, forced)
    run_here(prepared, config, overrides, forced)
    return prepared.result().document()


def plan(config: str | Path, overrides: Overrides = None) -> dict[str, Any]:
    """Says which stages would run and why, as `stagetune plan --json` does. Runs nothing."""
    from stagetune.training.pipeline.config.loading import load_config
    from stagetune.training.pipeline.plan import Plan
    from stagetune.training.recipes import RECIPES

    recipe, settings = load_config(RECIPES, config, overrides)
    return {"name": settings.name, "stages": [outcome.model_dump() for outcome in Plan(recipe, settings).preview()]}


def load(model: str | Path, *, version: int | None = None, device: str = "auto") -> Any:
    """An object with a `predict` method, for a model folder or for a config's champion (or its `version`)."""
    from stagetune.training.recipes import RECIPES
    from stagetune.training.registry.locate import locate_model

    found = locate_model(RECIPES, model, version)
    if found.config:
        return found.recipe.load_for(found.config, found.folder, device)
    return found.recipe.load(found.folder, device)
