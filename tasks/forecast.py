"""The tasks that forecast: those of the `forecast` flow, and a replay's stand-in for `predict`."""

from stagetune.tasks.runtime.artifact import Artifact
from stagetune.tasks.runtime.drivers.forecast import LiveForecast, Sending
from stagetune.tasks.runtime.prefect.task import stage_task
from stagetune.tasks.runtime.run import Run
from stagetune.training.forecasting.commands.live.feed import skipped_bars, stale_feed, stopped_symbols
from stagetune.training.forecasting.commands.live.sending import send_forecast
from stagetune.training.forecasting.commands.score.drift import drift_warning
from stagetune.training.forecasting.data.bars import CachedBars
from stagetune.training.forecasting.reading.summary import counted
from stagetune.training.pipeline.alerts import STALE, STOPPED, WORSE
from stagetune.training.pipeline.outcome import Outcome
from stagetune.training.pipeline.stage import Stage


@stage_task
def forecast_new_bars(live: LiveForecast, bars: CachedBars) -> Sending:
    """Writes and records the champion's forecast for each symbol whose newest bar is new or corrected."""
    live.note_concern(STALE, stale_feed(live.config, bars))
    stopped = stopped_symbols(bars)
    live.note_concern(STOPPED, stopped.warning if stopped and stopped.are_many else None)
    if stopped and not stopped.are_many:
        live.warn(stopped.warning)
    skipped = skipped_bars(live.ledger, bars)
    if (sent := send_forecast(live.plan, bars, live.ledger, live.warn)) is None:
        return Sending(Outcome(name="forecast-new-bars", status="skipped", reason="no new bar"))
    if skipped:
        live.warn(skipped)
    place = f" into {sent.file}" if sent.file else ""
    reason = f"forecast {sent.symbols:,} of {counted(len(bars.symbols), 'symbol')} with version {sent.version}{place}."
    return Sending(Outcome(name="forecast-new-bars", status="ran", reason=reason), sent.symbols, sent.file)


@stage_task
def check_record(live: LiveForecast, bars: CachedBars, sending: Sending) -> Artifact:
    """Warns if the recorded forecasts have done clearly worse than on the test split."""
    live.note_concern(WORSE, worse := drift_warning(live.config, live.ledger, bars, live.plan.cache))
    for problem in live.ledger.problems:
        live.warn(problem)
    reason = worse or "no sign that the record is worse than the test"
    return sending.followed_by(Outcome(name="check-record", status="ran", reason=reason))


@stage_task
def forecast_stretch(run: Run, data: Artifact, stage: Stage) -> Artifact:
    """Forecasts from each bar of `data` that came after the stage's data.until, with the model that was served then."""
    return run.produce(stage, data)
