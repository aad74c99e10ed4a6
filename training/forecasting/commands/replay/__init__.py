"""Walk-forward: the config's retraining policy, played through history."""

from dataclasses import replace

from stagetune.training.forecasting.reading.settings import EXCHANGE_CODE, BarSettings
from stagetune.training.pipeline.stage import Stage, after
from stagetune.training.sources.resolver import Resolver

FORECASTS_FILE = "forecasts.parquet"

_STRETCH = Stage(
    f"{__name__}.stretch:forecast_stretch",
    version=2,
    reads=("data", "!data.path"),
    inputs=after("cache-data"),
    torchrun=True,
    name="forecast-stretch",
)


def stretch_stage(data: BarSettings, resolver: Resolver) -> Stage:
    """Without its input "model". A file of closed days is an input too, so that its content counts and not its path."""
    if data.calendar is None or EXCHANGE_CODE.fullmatch(data.calendar):
        return _STRETCH
    file = resolver.files(data.calendar)
    calendar = replace(file, digest=" ".join(each.digest for each in file.files or ()))
    return replace(
        _STRETCH, reads=(*_STRETCH.reads, "!data.calendar"), inputs={**_STRETCH.inputs, "calendar": calendar}
    )
