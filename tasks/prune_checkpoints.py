"""The stage prune-checkpoints."""

from stagetune.tasks.runtime.run import Run
from stagetune.tasks.runtime.task import stage_task
from stagetune.tasks.runtime.walk import Artifact, Walk
from stagetune.training.pipeline.stage import PRUNE
from stagetune.training.registry.collector import collect


@stage_task
def prune_checkpoints(run: Walk, promoted: Artifact) -> Artifact:
    """Deletes the checkpoints, artifacts and versions that `retention` does not keep and no run needs."""
    return run.every_time(PRUNE, _prune, promoted)


def _prune(run: Run, _: Artifact) -> str:
    run.mark_finished()
    return collect(run.plan.store, run.config).describe()
