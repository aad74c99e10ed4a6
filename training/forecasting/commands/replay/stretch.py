"""The forecast-stretch stage: what `predict` would have written after each bar of a stretch."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial

import numpy as np
import pandas as pd

from stagetune.training.engine.world import World
from stagetune.training.forecasting.commands.predict.loaded import ForecastModel
from stagetune.training.forecasting.commands.replay import FORECASTS_FILE
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.forecasting.data.bars import Bars
from stagetune.training.forecasting.data.jumps import SPLIT_JUMP, leaps, path_of, turns_negative
from stagetune.training.forecasting.data.series import Rows, Series
from stagetune.training.forecasting.ranking.sections import groups_of
from stagetune.training.forecasting.reading.summary import counted
from stagetune.training.forecasting.stages.covariates import bars_of, with_calendar_file
from stagetune.training.pipeline.job import Job

# More than a model or the timetable looks back, and far less than years of minute bars.
_HISTORY_BARS, _HISTORY_TIME = 10_000, np.timedelta64(10, "W")
_ORIGINS_AT_ONCE, _MOMENTS_AT_ONCE = 20_000, 256

Origin = tuple[Series, int]


def forecast_stretch(job: Job[ForecastConfig], world: World) -> None:
    """Every symbol that has a bar at an origin is forecast from it, whatever becomes of the symbol afterwards."""
    bars, data = bars_of(job.inputs), with_calendar_file(job)
    forecaster = ForecastModel(job.inputs["model"], str(world.device), vars(data) | {"until": None, "covariates": None})
    cutoff = data.last_moment(bars.has_several_zones)
    moments: dict[np.datetime64, list[Origin]] = defaultdict(list)
    unsettled = set()
    for series, sessions in {own: times for group in groups_of(list(bars)) for own, times in group.items()}.items():
        for row in range(max(1, series.count_until(cutoff)), len(series)):  # a first bar has no history
            moments[sessions[row]].append((series, row))
        unsettled |= set(sessions[_unsettled(series)])

    def forecast(times: list[np.datetime64]) -> pd.DataFrame:
        """It is given no bar after the last of these moments."""
        spans: dict[Series, slice] = {}
        for series, row in (origin for time in times for origin in moments[time]):
            spans[series] = slice(spans.get(series, _known(series, row)).start, row + 1)
        given = [[series[_known(series, row)] for series, row in moments[time]] for time in times]
        table = forecaster.forecast_moments(given, Bars(series[span] for series, span in spans.items()), job.fitted)
        table.attrs.clear()
        return table

    tables = world.map(forecast, list(_runs(moments, unsettled)), partial(job.progress, label="origins"))
    if world.is_main:
        (pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()).to_parquet(job.output / FORECASTS_FILE)
        count = sum(map(len, moments.values()))
        job.note(summary=f"{counted(count, 'forecast')} from {counted(len(moments), 'time')}", forecasts=count)


def _unsettled(series: Series) -> Rows:
    """The bars with a leap, and the next ones: only later bars tell a jump from a bad print or a spread's move."""
    path = path_of(series.values)
    rows = np.append((np.flatnonzero(leaps(path[:-1], path[1:], SPLIT_JUMP)) + 1) // 2, turns_negative(path))
    return np.union1d(rows, np.minimum(rows + 1, len(series) - 1))


def _runs(
    moments: Mapping[np.datetime64, Sequence[Origin]], alone: Collection[np.datetime64]
) -> Iterator[list[np.datetime64]]:
    """Of moments to forecast together."""
    run: list[np.datetime64] = []
    size = 0
    for time in sorted(moments):
        if run and (size >= _ORIGINS_AT_ONCE or len(run) >= _MOMENTS_AT_ONCE or time in alone or run[-1] in alone):
            yield run
            run, size = [], 0
        run.append(time)
        size += len(moments[time])
    if run:
        yield run


def _known(series: Series, row: int) -> slice:
    recent = int(np.searchsorted(series.times, series.times[row] - _HISTORY_TIME))
    return slice(max(0, min(recent, row - _HISTORY_BARS)), row + 1)
