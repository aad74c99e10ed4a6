"""The forecast-stretch stage: what `predict` would have written after each bar of a stretch."""

from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd

from stagetune.training.engine.world import World
from stagetune.training.forecasting.commands.options import Options
from stagetune.training.forecasting.commands.predict.loaded import Forecaster
from stagetune.training.forecasting.commands.replay import FORECASTS_FILE
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.forecasting.data.bars import CachedBars
from stagetune.training.forecasting.reading.settings import FIELDS
from stagetune.training.forecasting.reading.summary import counted
from stagetune.training.pipeline.job import Job

# More than a model or the timetable looks back, and far less than years of minute bars.
_HISTORY_BARS, _HISTORY_TIME = 10_000, np.timedelta64(10, "W")


def forecast_stretch(job: Job[ForecastConfig], world: World) -> None:
    """Every symbol that has a bar at an origin is forecast from it, whatever becomes of the symbol afterwards."""
    bars, data = CachedBars(job.inputs["cache-data"]), job.config.data
    calendar = {"calendar": job.files["calendar"][0].url} if "calendar" in job.files else {}
    forecaster = Forecaster(job.inputs["model"], str(world.device), vars(data) | calendar | {"until": None})
    rows = np.flatnonzero(bars.times > np.datetime64(data.cutoff or 0, "us"))
    rows = np.setdiff1d(rows, bars.offsets)  # a first bar has no history
    rows = rows[np.argsort(bars.times[rows], kind="stable")]
    _, firsts = np.unique(bars.times[rows], return_index=True)

    def forecast(origins: np.ndarray) -> pd.DataFrame:
        """One time's origins alone: not even the shape of a batch may depend on later bars."""
        histories = pd.concat([_history(bars, row) for row in origins], ignore_index=True)
        return forecaster.forecast(histories, Options(), None, keep_paths=False).table

    by_time = [rows[first:end] for first, end in pairwise([*firsts, len(rows)])]
    tables = world.map(forecast, by_time, partial(job.progress, label="origins"))
    if world.is_main:
        for table in tables:
            table.attrs.clear()
        (pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()).to_parquet(job.output / FORECASTS_FILE)
        job.note(summary=f"{counted(len(rows), 'forecast')} from {counted(len(by_time), 'time')}", forecasts=len(rows))


def _history(bars: CachedBars, row: int) -> pd.DataFrame:
    symbol = int(np.searchsorted(bars.offsets, row, "right")) - 1
    offset = bars.offsets[symbol]
    recent = offset + np.searchsorted(bars.times[offset : row + 1], bars.times[row] - _HISTORY_TIME)
    known = slice(max(offset, min(recent, row - _HISTORY_BARS)), row + 1)
    columns = dict(zip(FIELDS, bars.values[known].T, strict=True))
    return pd.DataFrame({"symbol": bars.symbols[symbol], "timestamp": bars.times[known], **columns})
