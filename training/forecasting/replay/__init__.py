"""Walk-forward: the config's retraining policy, played through history."""

from stagetune.training.pipeline.stage import Stage, after

FORECASTS_FILE = "forecasts.parquet"

STRETCH = Stage(
    f"{__name__}.stretch:forecast_stretch",
    version=2,
    reads=("data", "!data.path"),
    inputs=after("cache-data"),
    torchrun=True,
    name="forecast-stretch",
)
