"""The stage refit. The gate and warm starts never see its model, which has no held-out bars left to be judged on."""

from dataclasses import replace

from stagetune.tasks.cache_data import own_data_stage
from stagetune.tasks.choose_covariates import with_covariates_of
from stagetune.tasks.promote import Promotion
from stagetune.tasks.runtime.artifact import Artifact
from stagetune.tasks.runtime.prefect.task import stage_task
from stagetune.tasks.runtime.run import DryRun, Run
from stagetune.training.pipeline.stage import CACHE_DATA, REFIT, VALIDATE
from stagetune.training.registry.registry import Refitted, Version


@stage_task
def refit(run: Run, data: Artifact, micro_batch: Artifact, promotion: Promotion) -> Artifact:
    """Carries the winner through the newest bar under torchrun, and returns that model, which is then served."""
    stage, incumbents, winner = run.stages.refit, run.incumbents, promotion.winner
    assert stage is not None and incumbents is not None
    if VALIDATE not in promotion.manifests:  # a dry run, which cannot know yet who will win
        return run.produce(stage, promotion)
    if winner is None:
        return run.skip(stage, "there is no champion", promotion)
    if objection := incumbents.objection(run.plan.finished(run.stages, promotion.manifests)):
        return run.skip(stage, objection, promotion)

    refitted = _refitted(run, winner, Artifact.joining(data, promotion), micro_batch)
    if not isinstance(run, DryRun):
        with run.step(REFIT, refitted):
            run.plan.store.artifacts.open(model := refitted.manifests[REFIT])  # if it is damaged, it is rebuilt first
            until = model.notes["trained_until"]
            incumbents.registry.serve(Refitted(version=winner.number, model=model.ref, trained_until=until))
    return refitted


@stage_task
def refit_again(run: Run, data: Artifact, micro_batch: Artifact, version: Version) -> Artifact:
    """Makes a refitted model that a replay once served and has since pruned. It is not served again."""
    return _refitted(run, version, data, micro_batch)


def _refitted(run: Run, version: Version, data: Artifact, micro_batch: Artifact) -> Artifact:
    """With the version's own settings: those of a challenger that lost may be the very reason why it did."""
    stage, incumbents = run.stages.refit, run.incumbents
    assert stage is not None and incumbents is not None
    own_keys = {key for key in stage.reads if key.startswith("data.")} - set(run.stages.cache_data.reads)
    config = incumbents.config_of(version, [key.removeprefix("data.") for key in own_keys])
    inputs = {**stage.inputs, "model": incumbents.model_of(version)}
    if own := own_data_stage(run, version, data):
        inputs[CACHE_DATA] = own.name
        data = data if own.name in data.manifests else run.produce(own, data)
    stage, data = with_covariates_of(run, version, replace(stage, inputs=inputs, config=config), data)
    return run.produce(stage, data, micro_batch=micro_batch)
