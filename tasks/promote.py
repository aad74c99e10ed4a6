"""The stage promote: the gate, and then delivery."""

from stagetune.tasks.runtime.artifact import Artifact
from stagetune.tasks.runtime.prefect.task import stage_task
from stagetune.tasks.runtime.run import DryRun, Run
from stagetune.training.pipeline.outcome import Outcome
from stagetune.training.pipeline.stage import PROMOTE
from stagetune.training.registry.contenders import contenders_of
from stagetune.training.registry.gate import Gate
from stagetune.training.registry.registry import Version
from stagetune.training.report.standings import Standings, standings_of


class Promotion(Artifact):
    def __init__(self, scored: Artifact, outcome: Outcome, winner: Version | None, standings: Standings | None) -> None:
        super().__init__(scored.manifests, outcome)
        self.winner = winner  # the champion, new or old
        self.standings = standings  # with the gate's decision; None in a dry run


@stage_task
def promote(run: Run, scores: list[Artifact]) -> Promotion:
    """Registers the model, and makes it the champion if it is significantly better than the one that it meets."""
    assert run.incumbents is not None
    scored, registry = Artifact.joining(*scores), run.incumbents.registry
    if isinstance(run, DryRun):
        return Promotion(scored, run.pending(PROMOTE), run.incumbents.champion, None)
    with run.uncached(PROMOTE, scored) as outcome:
        finished = run.plan.finished(run.stages, scored.manifests)
        contenders = contenders_of(finished, run.incumbents)
        decision = Gate(run.config.promote, contenders).decide(registry)
        promoted = decision.promoted_now or run.journal.result().promoted  # perhaps on an earlier pass
        run.journal.note(version=decision.version, champion=decision.champion, promoted=promoted)

        delivered = run.recipe.outputs.deliver(finished)
        standings = standings_of(finished, run.incumbents, contenders, decision)
        state = "promoted" if promoted else "is the champion" if standings.is_champion else "not promoted"
        copies = f"; copied to {' and '.join(delivered)}" if delivered else ""
        outcome.summary = f"version {decision.version} {state}{copies}"
        return Promotion(scored, outcome, registry.state().champion, standings)
