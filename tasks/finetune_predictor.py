"""The stage finetune-predictor."""

from stagetune.tasks.runtime.artifact import Artifact
from stagetune.tasks.runtime.prefect.task import stage_task
from stagetune.tasks.runtime.run import Run


@stage_task
def finetune_predictor(
    run: Run, data: Artifact, buckets: Artifact, tokenizer: Artifact, micro_batch: Artifact
) -> Artifact:
    """Trains the model under torchrun, resuming from the newest checkpoint, and keeps its best by validation score."""
    return run.produce(run.stages.finetune_predictor, data, buckets, tokenizer, micro_batch=micro_batch)
