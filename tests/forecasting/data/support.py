import numpy as np
import pandas as pd

from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.forecasting.data.bars import CachedBars, writing_bars
from stagetune.training.forecasting.data.index import WindowIndex
from stagetune.training.forecasting.data.windows import Windows
from stagetune.training.forecasting.stages.build_buckets import build_buckets
from stagetune.training.pipeline.job import Job

DAYS = pd.date_range("2020-01-01", periods=1000).to_numpy("datetime64[us]")


class Built:
    """build-buckets on symbols that have bars at the given times."""

    def __init__(self, folder, times, edit=lambda values: None, **data):
        cache, self.folder = folder / "cache", folder / "buckets"
        cache.mkdir(parents=True)
        self.folder.mkdir()
        with writing_bars(cache) as writer:
            for number, own in enumerate(times):
                values = 100 + np.random.default_rng(number).normal(size=(len(own), 6)).cumsum(0) / 10
                edit(values)
                writer.add(f"S{number}", own, values)
        events = []
        config = ForecastConfig.model_validate({"name": "test", "data": {"path": "unused", **data}})
        build_buckets(Job(config, self.folder, folder, {"cache-data": cache}, emit=events.append))
        self.warnings = [event["message"] for event in events if event["kind"] == "warning"]
        self.bars, self.index = CachedBars(cache), WindowIndex.read(self.folder)

    def windows(self, split):
        return Windows(self.bars, self.folder, split)

    def rows(self, split):
        windows = self.windows(split)
        return {bucket.length: windows.rows(bucket, np.arange(bucket.size)) for bucket in windows.buckets}
