"""A config's bars as they are now, outside a run."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from stagetune.training.forecasting.config import forecast_config
from stagetune.training.forecasting.data.bars import Bars, CachedBars
from stagetune.training.forecasting.stages.cache_data import cache_data
from stagetune.training.pipeline.job import Job
from stagetune.training.pipeline.plan import Plan


@contextmanager
def current_bars(plan: Plan, **reading: object) -> Iterator[CachedBars]:
    """Only files that have changed since a run, or since the last call, are parsed.

    `reading` changes keys of the config's `data`. Such bars are not cached, since they would push the others out.
    """
    config = forecast_config(plan.config)
    data = config.data.model_copy(update=reading)
    if is_cached := plan.store.exists and data.model_dump() == config.data.model_dump():
        plan.store.create()  # a cache that was deleted comes back private
    with TemporaryDirectory(prefix="stagetune-") as folder:
        cache = plan.cache if is_cached else Path(folder)
        files = {"data": plan.data["data"].files or ()}
        cache_data(Job(config.model_copy(update={"data": data}), Path(folder), cache, files=files))
        yield CachedBars(Path(folder))


def last_times(bars: Bars) -> dict[str, np.datetime64]:
    return {series.symbol: series.times[-1] for series in bars}
