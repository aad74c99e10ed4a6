"""The forecast-stretch stage: what `predict` would have written after each bar of a stretch."""

from collections import defaultdict
from functools import partial

import numpy as np
import pandas as pd

from stagetune.training.engine.world import World
from stagetune.training.forecasting.commands.options import Options
from stagetune.training.forecasting.commands.predict.loaded import ForecastModel
from stagetune.training.forecasting.commands.replay import FORECASTS_FILE
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.forecasting.data.bars import Bars
from stagetune.training.forecasting.data.series import Series
from stagetune.training.forecasting.data.times import DAY, Times
from stagetune.training.forecasting.reading.summary import counted
from stagetune.training.forecasting.stages.covariates import bars_of, with_calendar_file
from stagetune.training.pipeline.job import Job

# More than a model or the timetable looks back, and far less than years of minute bars.
_HISTORY_BARS, _HISTORY_TIME = 10_000, np.timedelta64(10, "W")


def forecast_stretch(job: Job[ForecastConfig], world: World) -> None:
    """Every symbol that has a bar at an origin is forecast from it, whatever becomes of the symbol afterwards."""
    bars, data = bars_of(job.inputs), with_calendar_file(job)
    forecaster = ForecastModel(job.inputs["model"], str(world.device), vars(data) | {"until": None, "covariates": None})
    cutoff = np.datetime64(data.cutoff or 0, "us")
    by_time = defaultdict(list)
    for series in bars:
        moments = _moments(series)
        for row in range(max(1, series.count_until(cutoff)), len(series)):  # a first bar has no history
            by_time[moments[row]].append((series, row))

    def forecast(time: np.datetime64) -> pd.DataFrame:
        """One moment's origins, as each other's company. Not even the shape of a batch may depend on later bars."""
        return forecaster.forecast(Bars(_known(series, row) for series, row in by_time[time]), Options()).table

    tables = world.map(forecast, sorted(by_time), partial(job.progress, label="origins"))
    if world.is_main:
        for table in tables:
            table.attrs.clear()
        (pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()).to_parquet(job.output / FORECASTS_FILE)
        count = sum(map(len, by_time.values()))
        job.note(summary=f"{counted(count, 'forecast')} from {counted(len(by_time), 'time')}", forecasts=count)


def _moments(series: Series) -> Times:
    """Intraday bars are simultaneous in UTC, whatever their clocks say. Longer ones go by their dates."""
    return series.instants if (series.bar_size or DAY) < DAY else series.times


def _known(series: Series, row: int) -> Series:
    recent = int(np.searchsorted(series.times, series.times[row] - _HISTORY_TIME))
    return series[max(0, min(recent, row - _HISTORY_BARS)) : row + 1]
