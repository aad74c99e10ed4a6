"""The task report."""

from stagetune.tasks.promote import Promotion
from stagetune.tasks.runtime.artifact import Artifact
from stagetune.tasks.runtime.prefect.task import stage_task
from stagetune.tasks.runtime.run import DryRun, Run
from stagetune.training.pipeline.outcome import TargetResult
from stagetune.training.pipeline.stage import REPORT, VALIDATE
from stagetune.training.report.page import REPORT_FILE, publish_report, report_key
from stagetune.training.report.standings import with_served


@stage_task
def report(run: Run, promotion: Promotion, served: Artifact) -> Artifact:
    """Says where the run's model stands and which model is served. An unchanged run finds its page in the store."""
    if isinstance(run, DryRun):
        return served.followed_by(run.pending(REPORT))
    assert run.incumbents is not None and promotion.standings is not None
    with run.uncached(REPORT, served) as outcome:
        finished = run.plan.finished(run.stages, served.manifests)
        standings = with_served(promotion.standings, finished, run.incumbents)
        key = report_key(finished, standings)
        run.journal.pin(key.digest)
        page = publish_report(run.plan, finished, standings, key)
        run.journal.keep(REPORT, page)
        run.journal.note(
            model=str(finished.folder(run.stages.model)),
            report=str(run.plan.store.artifacts.open(page) / REPORT_FILE),
            trained_until=standings.trained_until,
            verdict=standings.verdict(run.recipe),
            metrics=standings.metrics,
            rival=standings.champion,
            versus=standings.versus,
            targets={
                name: TargetResult(metrics=own.metrics, versus=own.versus) for name, own in standings.targets.items()
            },
            ladder=standings.ladder,
            **{name: study.result for name, study in standings.studies.items()},
            seen=finished.notes[VALIDATE].get("seen"),
            warnings=run.journal.untold(standings.warnings, run.recipe.commentary.harmless(finished)),
        )
        run.journal.note_concerns(standings.concerns)
    return served.followed_by(outcome, page)
