"""The stage refit. The gate and warm starts never see its copy, which has no held-out bars left to be judged on."""

from dataclasses import replace

from stagetune.tasks.promote import publish
from stagetune.tasks.runtime.run import Run
from stagetune.tasks.runtime.task import stage_task
from stagetune.tasks.runtime.walk import Artifact, Walk
from stagetune.training.pipeline.stage import REFIT, VALIDATE
from stagetune.training.registry.registry import Copy, Version


@stage_task
def refit(run: Walk, promoted: Artifact) -> Artifact:
    """Carries the champion, new or old, through the newest bar under torchrun, and serves that copy."""
    stage, lineup = run.stages.refit, run.lineup
    assert stage is not None and lineup is not None
    if VALIDATE not in promoted.manifests:  # a plan, which cannot know yet who will win
        return run.produce(stage, promoted)
    winner = lineup.registry.state().champion
    if winner is None:
        return run.then(publish, run.skip(stage, "there is no champion", promoted))
    # With its own settings: those of a challenger that lost may be the very reason why it did.
    own = {key for key in stage.reads if key.startswith("data.")} - set(run.stages.cache_data.reads)
    config = lineup.config_of(winner, [key.removeprefix("data.") for key in own])
    stage = replace(stage, inputs={**stage.inputs, "model": lineup.model_of(winner)}, config=config)
    copy = run.produce(stage, promoted, micro_batch=promoted)
    return run.then(lambda run, copy: _serve(run, copy, winner), copy)


def _serve(run: Run, copy: Artifact, winner: Version) -> None:
    assert run.lineup is not None
    run.finished(copy).folder(REFIT)  # a damaged copy must be rebuilt before it is served
    manifest = copy.manifests[REFIT]
    run.lineup.registry.serve(
        Copy(version=winner.number, model=manifest.ref, trained_until=manifest.notes["trained_until"])
    )
    publish(run, copy)
