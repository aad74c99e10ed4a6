"""What a run says of the model in service, which is the champion or its refitted copy."""

from pathlib import Path
from typing import Any

from stagetune.training.pipeline.recipe import Finished
from stagetune.training.pipeline.stage import REFIT
from stagetune.training.registry.incumbents import Incumbents
from stagetune.training.registry.locate import open_version
from stagetune.training.report.standings import Standings


def with_served(standings: Standings, run: Finished[Any], incumbents: Incumbents) -> Standings:
    state = incumbents.registry.state()
    if (version := state.served) is None:
        return standings
    plan, copy = run.plan, state.refitted.get(version.number)

    def folder() -> Path:
        return open_version(plan.recipe, plan.config, plan.store, version, copy).folder

    fresh = plan.recipe.freshness(run, folder)
    warnings = [*standings.warnings, *(run.manifests[REFIT].warnings if REFIT in run.manifests else [])]
    if objection := incumbents.objection(run):
        warnings.append(
            f"What is served stays as it is: {objection}. For another project, set another `name`. To serve this "
            f"run's model all the same: `stagetune models promote CONFIG {standings.version} --held-out`."
        )
    elif state.stand_in:
        warnings.append(
            f"Version {version.number} is still served, since the champion has no copy that is as recent. "
            f"To serve the champion as it is: `stagetune models promote CONFIG {state.champions[-1]}`."
        )
    served = f"Version {version.number} is served as a copy that has learnt from bars up to {fresh.trained_until}."
    return standings.model_copy(
        update={
            "trained_until": fresh.trained_until,
            "served": served if copy and fresh.trained_until else None,
            "warnings": [*warnings, *fresh.warnings],
        }
    )
