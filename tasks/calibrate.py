"""The stages that make a model ready to be scored and served."""

from stagetune.tasks.runtime.task import stage_task
from stagetune.tasks.runtime.walk import Artifact, Walk


@stage_task
def calibrate(run: Walk, predictor: Artifact) -> Artifact:
    """Fits what belongs on the validation split, such as a forecast's bands, and writes the model folder."""
    return run.produce(run.stages.calibrate, predictor)


@stage_task
def prepare_initial(run: Walk, model: Artifact) -> Artifact:
    """Makes a model folder of the untouched pretrained start, from the same data as `model`."""
    return run.produce(run.stages.initial, model)
