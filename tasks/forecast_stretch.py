"""The stage of a replay that stands for `predict`."""

from stagetune.tasks.runtime.artifact import Artifact
from stagetune.tasks.runtime.prefect.task import stage_task
from stagetune.tasks.runtime.run import Run
from stagetune.training.pipeline.stage import Stage


@stage_task
def forecast_stretch(run: Run, data: Artifact, stage: Stage) -> Artifact:
    """Forecasts from each bar of `data` that came after the stage's data.until, with the model that was served then."""
    return run.produce(stage, data)
