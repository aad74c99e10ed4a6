"""The stage that scores a sweep's trial: the recipe's validate stage, turned to the validation split."""

from dataclasses import replace

from stagetune.tasks.runtime.artifact import Artifact
from stagetune.tasks.runtime.prefect.task import stage_task
from stagetune.tasks.runtime.run import Run
from stagetune.training.config.schema import Config
from stagetune.training.pipeline.stage import RANK


@stage_task
def rank(run: Run, model: Artifact, held_out: Artifact, config: Config) -> Artifact:
    """Scores a trial with the samples and the settings of the swept config, so that all trials take the same test."""
    assert run.recipe.rank_entry is not None
    stage = replace(run.stages.validate, name=RANK, entry=run.recipe.rank_entry, config=config)
    return run.produce(stage, model, held_out)
