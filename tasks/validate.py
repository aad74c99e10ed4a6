"""The stages that score each contender or trial. All are the recipe's one validate stage, on held-out data."""

from dataclasses import replace

from stagetune.tasks.cache_data import own_data_stage
from stagetune.tasks.choose_covariates import with_covariates_of
from stagetune.tasks.runtime.artifact import Artifact
from stagetune.tasks.runtime.prefect.task import stage_task
from stagetune.tasks.runtime.run import Run
from stagetune.training.config.schema import Config
from stagetune.training.pipeline.stage import INCUMBENT, RANK, VALIDATE, VALIDATE_CHAMPION, VALIDATE_INITIAL, Stage
from stagetune.training.registry.registry import Version
from stagetune.training.sources.source import Source


@stage_task
def validate(run: Run, data: Artifact, buckets: Artifact, model: Artifact) -> Artifact:
    """Scores this run's model, and the recipe's baseline beside it."""
    return run.produce(_scoring(run, VALIDATE, run.stages.model, model), data, buckets, model)


@stage_task
def validate_initial(run: Run, data: Artifact, buckets: Artifact, model: Artifact, initial: Artifact) -> Artifact:
    """Scores the untouched pretrained start, on the samples that `model` is scored on."""
    assert run.stages.initial is not None
    return run.produce(_scoring(run, VALIDATE_INITIAL, run.stages.initial.name, model), data, buckets, initial)


@stage_task
def validate_champion(run: Run, data: Artifact, buckets: Artifact, model: Artifact, champion: Version) -> Artifact:
    """Scores the champion afresh, on the samples that `model` is scored on."""
    assert run.incumbents is not None
    stage = _scoring(run, VALIDATE_CHAMPION, run.incumbents.model_of(champion), model)
    if own := own_data_stage(run, champion, data):
        stage = replace(stage, inputs={**stage.inputs, own.name: own.name})
    before = Artifact.joining(data, buckets, model, run.produce(own, data))
    return run.produce(*with_covariates_of(run, champion, stage, before))


def _scoring(run: Run, name: str, contender: str | Source, model: Artifact) -> Stage:
    trained = model.manifests.get(run.stages.model)
    incumbent = run.incumbents.screened_against(trained) if run.incumbents and trained else None
    inputs = {**run.stages.validate.inputs, "model": contender, **({INCUMBENT: incumbent} if incumbent else {})}
    return replace(run.stages.validate, name=name, inputs=inputs)


@stage_task
def rank(run: Run, model: Artifact, held_out: Artifact, config: Config) -> Artifact:
    """Scores a trial with the samples and the settings of the swept config, so that all trials take the same test."""
    assert run.recipe.rank_entry is not None
    stage = replace(run.stages.validate, name=RANK, entry=run.recipe.rank_entry, config=config)
    return run.produce(stage, model, held_out)
