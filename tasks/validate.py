"""The stages that score each contender. All three are the recipe's one validate stage, on the same held-out data."""

from dataclasses import replace

from stagetune.tasks.cache_data import own_data_stage
from stagetune.tasks.runtime.task import stage_task
from stagetune.tasks.runtime.walk import Artifact, Walk
from stagetune.training.pipeline.stage import INCUMBENT, VALIDATE, VALIDATE_CHAMPION, VALIDATE_INITIAL, Stage
from stagetune.training.sources.source import Source


@stage_task
def validate(run: Walk, model: Artifact) -> Artifact:
    """Scores this run's model, and the recipe's baseline beside it."""
    return run.produce(_scoring(run, VALIDATE, run.stages.model, model), model)


@stage_task
def validate_initial(run: Walk, initial: Artifact) -> Artifact:
    """Scores the untouched pretrained start."""
    assert run.stages.initial is not None
    return run.produce(_scoring(run, VALIDATE_INITIAL, run.stages.initial.name, initial), initial)


@stage_task
def validate_champion(run: Walk, model: Artifact) -> Artifact:
    """Scores the champion afresh, on the data that `model` is scored on."""
    assert run.champion is not None and run.incumbents is not None and run.incumbents.champion is not None
    stage = _scoring(run, VALIDATE_CHAMPION, run.champion, model)
    if own := own_data_stage(run, run.incumbents.champion, model):
        stage = replace(stage, inputs={**stage.inputs, own.name: own.name})
    return run.produce(stage, run.produce(own, model))


def _scoring(run: Walk, name: str, model: str | Source, before: Artifact) -> Stage:
    trained = before.manifests.get(run.stages.model)
    rival = run.incumbents.screened_against(trained) if run.incumbents and trained else None
    inputs = {**run.stages.validate.inputs, "model": model, **({INCUMBENT: rival} if rival else {})}
    return replace(run.stages.validate, name=name, inputs=inputs)
