"""The tasks of the `forecast` flow."""

from stagetune.tasks.runtime.task import stage_task
from stagetune.tasks.runtime.tick import Tick
from stagetune.tasks.runtime.walk import Artifact
from stagetune.training.forecasting.commands.live.sending import send_forecast
from stagetune.training.forecasting.commands.score.drift import broken_promises
from stagetune.training.pipeline.outcome import Outcome


@stage_task
def forecast_new_bars(tick: Tick) -> Artifact:
    """Writes and records the champion's forecast for each symbol whose newest bar is new or corrected."""
    tick.sent = send_forecast(tick.plan, tick.bars, tick.ledger, tick.warn)
    status = "ran" if tick.sent else "skipped"
    return Artifact({}, Outcome(name="forecast-new-bars", status=status, reason=tick.conclusion()))


@stage_task
def check_record(tick: Tick, sent: Artifact) -> Artifact:
    """Warns if the recorded forecasts have done clearly worse than the test split promised."""
    warnings = broken_promises(tick.ledger, tick.bars, tick.settings.data)
    for warning in warnings:
        tick.warn(warning)
    reason = " ".join(warnings) or "no sign that the record is worse than the test"
    return sent.followed_by(Outcome(name="check-record", status="ran", reason=reason))
