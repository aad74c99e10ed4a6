"""The stage prune-checkpoints."""

from stagetune.tasks.runtime.artifact import Artifact
from stagetune.tasks.runtime.prefect.task import stage_task
from stagetune.tasks.runtime.run import DryRun, Run
from stagetune.training.pipeline.stage import PRUNE
from stagetune.training.registry.collector import collect


@stage_task
def prune_checkpoints(run: Run, last: Artifact) -> Artifact:
    """Deletes the checkpoints, artifacts and versions that `retention` does not keep and no run needs."""
    if isinstance(run, DryRun):
        return last.followed_by(run.pending(PRUNE))
    with run.uncached(PRUNE, last) as outcome:
        run.journal.mark_finished()
        outcome.summary = collect(run.plan.store, run.config).describe()
    return last.followed_by(outcome)
