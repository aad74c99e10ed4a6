"""The stage of a replay that stands for `predict`."""

from dataclasses import replace

from stagetune.tasks.runtime.task import stage_task
from stagetune.tasks.runtime.walk import Artifact, Walk
from stagetune.training.forecasting.replay import STRETCH
from stagetune.training.pipeline.config.schema import Config
from stagetune.training.pipeline.sources.source import Source


@stage_task
def forecast_stretch(run: Walk, data: Artifact, model: Source, then: Config) -> Artifact:
    """Forecasts from each bar of `data` that came after `then`'s data.until, with the model that was served then."""
    return run.produce(replace(STRETCH, inputs={**STRETCH.inputs, "model": model}, config=then), data)
