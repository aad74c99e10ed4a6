"""What a run says of the model in service, which is the champion or its refitted copy."""

from pathlib import Path
from typing import Any

from stagetune.training.pipeline.recipe import Finished
from stagetune.training.pipeline.stage import REFIT
from stagetune.training.registry.locate import open_version
from stagetune.training.registry.registry import State
from stagetune.training.report.standings import Standings


def with_served(standings: Standings, run: Finished[Any], state: State) -> Standings:
    if (champion := state.champion) is None:
        return standings
    plan, copy = run.plan, state.copies.get(champion.number)

    def folder() -> Path:
        return open_version(plan.recipe, plan.config, plan.store, champion, copy).folder

    fresh = plan.recipe.freshness(run, folder)
    refit_warnings = run.manifests[REFIT].warnings if REFIT in run.manifests else []
    served = f"Version {champion.number} is served as a copy that has learnt from bars up to {fresh.trained_until}."
    return standings.model_copy(
        update={
            "trained_until": fresh.trained_until,
            "served": served if copy and fresh.trained_until else None,
            "warnings": [*standings.warnings, *refit_warnings, *fresh.warnings],
        }
    )
