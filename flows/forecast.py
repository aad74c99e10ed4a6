"""The champion's forecast, on a schedule of its own."""

from typing import Any

from prefect import flow
from prefect.client.schemas.objects import State

from stagetune.tasks.forecast import check_record, forecast_new_bars
from stagetune.tasks.runtime.drivers.forecast import LiveForecast, Sending
from stagetune.tasks.runtime.prefect.flow_run import execute_in_flow_run, run_name
from stagetune.training.forecasting.commands.current import current_bars


def pipeline(live: LiveForecast) -> Sending:
    with current_bars(live.plan) as bars:
        sending = forecast_new_bars(live, bars)
        if sending.is_new:
            check_record(live, bars, sending)
    return sending


@flow(name="forecast", flow_run_name=run_name, persist_result=False, retries=0)
def forecast(
    config: str,
    overrides: list[str] | dict[str, Any] | str = [],  # noqa: B006  (the run form would show None as a type to choose)
) -> State[Any]:
    """Writes and records the champion's forecast, if there is a new or corrected bar.

    Args:
        config: The path of a Stagetune config file, on the machine that runs the flow.
        overrides: Settings to change for this run, each as KEY=VALUE.
    """
    return execute_in_flow_run("tick", pipeline, lambda: LiveForecast(config, overrides))
