"""The stages that make a model ready to be scored and served."""

from stagetune.tasks.runtime.artifact import Artifact
from stagetune.tasks.runtime.prefect.task import stage_task
from stagetune.tasks.runtime.run import Run


@stage_task
def calibrate(
    run: Run, data: Artifact, buckets: Artifact, tokenizer: Artifact, predictor: Artifact, head: Artifact
) -> Artifact:
    """Fits what belongs on the validation split, such as a forecast's bands, and writes the model folder."""
    return run.produce(run.stages.calibrate, data, buckets, tokenizer, predictor, head)


@stage_task
def prepare_initial(run: Run, data: Artifact, buckets: Artifact, model: Artifact) -> Artifact:
    """Makes a model folder of the untouched pretrained start. A recipe may use whatever `model` was made from."""
    return run.produce(run.stages.initial, data, buckets, model)
