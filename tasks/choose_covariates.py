"""The stage choose-covariates."""

from dataclasses import replace

from stagetune.tasks.runtime.artifact import Artifact
from stagetune.tasks.runtime.prefect.task import stage_task
from stagetune.tasks.runtime.run import Run
from stagetune.training.pipeline.stage import COVARIATES, COVARIATES_CHAMPION, Stage
from stagetune.training.registry.registry import Version


@stage_task
def choose_covariates(run: Run, data: Artifact, buckets: Artifact) -> Artifact:
    """Joins a forecaster's extra columns to its bars, stops at one that leaks, and keeps those that help."""
    return run.produce(run.stages.choose_covariates, data, buckets)


def with_covariates_of(run: Run, version: Version, stage: Stage, before: Artifact) -> tuple[Stage, Artifact]:
    """For a stage that runs a champion, which may read columns that this run does not name."""
    if not (own := run.recipe.succession.covariates_of(run.config, version.config, run.plan.data, run.plan.resolver)):
        return stage, before
    if COVARIATES_CHAMPION not in before.manifests:
        before = run.produce(replace(own, name=COVARIATES_CHAMPION), before)
        for warning in read.warnings if (read := before.manifests.get(COVARIATES_CHAMPION)) else ():
            run.journal.warn(warning)
    return replace(stage, inputs={**stage.inputs, COVARIATES: COVARIATES_CHAMPION}), before
