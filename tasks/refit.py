"""The stage refit. The gate and warm starts never see its copy, which has no held-out bars left to be judged on."""

from dataclasses import replace

from stagetune.tasks.cache_data import own_data_stage
from stagetune.tasks.promote import publish
from stagetune.tasks.runtime.run import Run
from stagetune.tasks.runtime.task import stage_task
from stagetune.tasks.runtime.walk import Artifact, Walk
from stagetune.training.pipeline.recipe import Finished
from stagetune.training.pipeline.stage import CACHE_DATA, REFIT, VALIDATE
from stagetune.training.registry.registry import Refitted, Version


@stage_task
def refit(run: Walk, promoted: Artifact) -> Artifact:
    """Carries the champion, new or old, through the newest bar under torchrun, and serves that copy."""
    stage, incumbents = run.stages.refit, run.incumbents
    assert stage is not None and incumbents is not None
    if VALIDATE not in promoted.manifests:  # a plan, which cannot know yet who will win
        return run.produce(stage, promoted)
    winner = incumbents.registry.state().champion
    if winner is None:
        return run.then(publish, run.skip(stage, "there is no champion", promoted))
    if objection := incumbents.objection(Finished(run.plan, run.stages, promoted.manifests)):
        return run.then(publish, run.skip(stage, objection, promoted))
    return run.then(lambda run, copy: _serve(run, copy, winner), _copy_of(run, winner, promoted))


@stage_task
def refit_again(run: Walk, version: Version, micro_batch: Artifact) -> Artifact:
    """Makes a copy that a replay once served and has since pruned. It is not served again."""
    return _copy_of(run, version, micro_batch)


def _copy_of(run: Walk, version: Version, before: Artifact) -> Artifact:
    """With the version's own settings: those of a challenger that lost may be the very reason why it did."""
    stage, incumbents = run.stages.refit, run.incumbents
    assert stage is not None and incumbents is not None
    own = {key for key in stage.reads if key.startswith("data.")} - set(run.stages.cache_data.reads)
    config = incumbents.config_of(version, [key.removeprefix("data.") for key in own])
    inputs = {**stage.inputs, "model": incumbents.model_of(version)}
    if data := own_data_stage(run, version, before):
        inputs[CACHE_DATA] = data.name
        before = before if data.name in before.manifests else run.produce(data, before)
    return run.produce(replace(stage, inputs=inputs, config=config), before, micro_batch=before)


def _serve(run: Run, copy: Artifact, winner: Version) -> None:
    assert run.incumbents is not None
    run.finished(copy).folder(REFIT)  # a damaged copy must be rebuilt before it is served
    manifest = copy.manifests[REFIT]
    run.incumbents.registry.serve(
        Refitted(version=winner.number, model=manifest.ref, trained_until=manifest.notes["trained_until"])
    )
    publish(run, copy)
