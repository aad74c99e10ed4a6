"""A config's bars as they are now, outside a run."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from stagetune.training.forecasting.bars.arrays import Bars
from stagetune.training.forecasting.bars.cache import cache_data
from stagetune.training.pipeline.job import Job
from stagetune.training.pipeline.plan import Plan


@contextmanager
def current_bars(plan: Plan) -> Iterator[Bars]:
    """Only files that have changed since a run, or since the last call, are parsed."""
    with TemporaryDirectory(prefix="stagetune-") as folder:
        cache = plan.cache if plan.store.exists else Path(folder)
        cache_data(Job(plan.config, Path(folder), cache, files={"data": plan.data["data"].files or ()}))
        yield Bars(Path(folder))
