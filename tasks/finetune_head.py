"""The stage finetune-head."""

from stagetune.tasks.runtime.artifact import Artifact
from stagetune.tasks.runtime.prefect.task import stage_task
from stagetune.tasks.runtime.run import Run


@stage_task
def finetune_head(run: Run, data: Artifact, buckets: Artifact, tokenizer: Artifact, predictor: Artifact) -> Artifact:
    """Trains a forecaster's head under torchrun: a small network that corrects its statistical model."""
    return run.produce(run.stages.finetune_head, data, buckets, tokenizer, predictor)
