"""The Python API. Imports wait until a function is called, so that `import stagetune` and `--help` are instant."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

Overrides = Sequence[str] | Mapping[str, Any] | None


def run(config: str | Path, overrides: Overrides = None, *, force: str | Sequence[str] = ()) -> dict[str, Any]:
    """Runs the pipeline and returns what `stagetune run --json` prints.

    `overrides` are KEY=VALUE texts or a mapping from dotted keys. `force` names stages to run although they are done.
    Raises InputError for a bad config or bad data, and StagetuneError when a stage fails.
    """
    caller_uses_prefect = "prefect" in sys.modules
    from stagetune.deployments.local import keep_prefect_off_the_terminal, run_locally
    from stagetune.tasks.runtime.preparation import prepare

    if not caller_uses_prefect:
        keep_prefect_off_the_terminal()
    forced = [force] if isinstance(force, str) else force
    prepared = prepare(config, overrides, forced)
    run_locally(prepared, config, overrides, forced)
    return prepared.result().document()


def plan(config: str | Path, overrides: Overrides = None) -> dict[str, Any]:
    """Says which stages would run and why, as `stagetune plan --json` does. Runs nothing."""
    from stagetune.flows.sequential_finetune import pipeline
    from stagetune.tasks.runtime.preparation import preview

    return preview(config, overrides).document(pipeline)


def load(model: str | Path, *, version: int | None = None, device: str = "auto") -> Any:
    """An object with a `predict` method, for a model folder or for a config's champion (or its `version`)."""
    from stagetune.training.recipes import RECIPES
    from stagetune.training.registry.locate import locate_model

    found = locate_model(RECIPES, model, version)
    if found.config:
        return found.recipe.load_for(found.config, found.folder, device)
    return found.recipe.load(found.folder, device)
