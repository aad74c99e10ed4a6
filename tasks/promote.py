"""The stage promote: the gate, then delivery, then the report."""

from stagetune.tasks.runtime.run import Run
from stagetune.tasks.runtime.task import stage_task
from stagetune.tasks.runtime.walk import Artifact, Walk
from stagetune.training.pipeline.stage import PROMOTE
from stagetune.training.registry.contenders import contenders_of
from stagetune.training.registry.gate import Gate
from stagetune.training.report.publishing import publish_report
from stagetune.training.report.served import with_served
from stagetune.training.report.standings import standings_of


@stage_task
def promote(run: Walk, scores: list[Artifact]) -> Artifact:
    """Registers the model, and makes it the champion if it is significantly better than its rival."""
    return run.every_time(PROMOTE, _promote, *scores)


def _promote(run: Run, scores: Artifact) -> str:
    assert run.incumbents is not None
    finished = run.finished(scores)
    contenders = contenders_of(finished, run.incumbents)
    decision = Gate(run.config.promote, contenders).decide(run.incumbents.registry)
    run.keep_decision(decision)

    delivered = run.recipe.deliver(finished)

    run.standings = standings = standings_of(finished, run.incumbents, contenders, decision)
    if not run.stages.refit:  # which would have more to report
        publish(run, scores)

    state = "promoted" if run.result().promoted else "is the champion" if standings.is_champion else "not promoted"
    copies = f"; copied to {' and '.join(delivered)}" if delivered else ""
    return f"version {decision.version} {state}{copies}"


def publish(run: Run, last: Artifact) -> None:
    """Draws the report, once it is known which model is served."""
    assert run.incumbents is not None and run.standings is not None
    finished = run.finished(last)
    standings = with_served(run.standings, finished, run.incumbents)
    run.keep_report(finished, standings, publish_report(finished, standings, run.pin))
