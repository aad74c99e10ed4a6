"""The covariates of a whole replay. They are joined once, since a fold's known values reach past its last bar."""

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from stagetune.training.forecasting.commands.predict.futures import LONG_WEEKEND
from stagetune.training.forecasting.commands.replay.policy import sources_of
from stagetune.training.forecasting.config import forecast_config
from stagetune.training.forecasting.data.bars import Bars
from stagetune.training.forecasting.data.columns import FOREVER, Columns, read_columns, write_columns
from stagetune.training.forecasting.data.series import Series
from stagetune.training.forecasting.reading.calendars import calendar_of
from stagetune.training.forecasting.reading.covariates.read import columns_of, parsed_covariates
from stagetune.training.forecasting.reading.parse_cache import units
from stagetune.training.pipeline.plan import Plan
from stagetune.training.sources.source import Source


class ReplayCovariates:
    def __init__(self, plan: Plan, bars: Bars, folder: Path) -> None:
        self._data, self._folder = forecast_config(plan.config).data, folder
        source = sources_of(plan, whole=True).get("covariates")
        files = source.files if source else None
        folder.mkdir(parents=True, exist_ok=True)
        data = self._data.on_any_clock() if bars.has_several_zones else self._data
        with parsed_covariates([units(files or ())], data) as parsed:
            joined, newest = columns_of(parsed, bars, self._data, calendar_of(self._data)), bars.newest.times[-1]
            write_columns(folder, ((symbol, _if_delisted(bars[symbol], own, newest)) for symbol, own in joined))
        self._bars = bars.with_covariates(read_columns(folder))

    def until(self, end: str) -> Source:
        """Named by what forecasts up to then can read, so that later values rerun no fold."""
        data = self._data.model_copy(update={"until": end})
        data = data.on_any_clock() if self._bars.has_several_zones else data
        cutoff, digest = np.datetime64(data.cutoff or 0, "us"), hashlib.sha256()
        for series in (series for series in self._bars if series.times[0] <= cutoff):
            ahead = series.count_until(cutoff) + 2 * self._data.horizon  # the forecast times may not be those that came
            reach = series.times[ahead] if ahead < len(series) else np.datetime64(FOREVER, "us")
            for name, column in series.covariates.items():
                parts = column.until(cutoff if name in self._data.extra.past else reach)
                digest.update(b"".join([f"{series.symbol} {name}".encode(), *parts]))
        return Source(digest.hexdigest(), "covariates", folder=lambda: self._folder)


def _if_delisted(series: Series, columns: Columns, newest: np.datetime64) -> Columns:
    """A symbol is forecast up to its last bar, although nobody has known values for the bars that never came."""
    if series.times[-1] + LONG_WEEKEND >= newest:
        return columns
    return {name: replace(column, reach=FOREVER) if column.reach else column for name, column in columns.items()}
