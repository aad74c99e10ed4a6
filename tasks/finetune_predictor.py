"""The stage finetune-predictor."""

from stagetune.tasks.runtime.task import stage_task
from stagetune.tasks.runtime.walk import Artifact, Walk


@stage_task
def finetune_predictor(run: Walk, buckets: Artifact, tokenizer: Artifact, micro_batch: Artifact) -> Artifact:
    """Trains the model under torchrun, resuming from the newest checkpoint, and keeps its best by validation score."""
    return run.produce(run.stages.finetune_predictor, buckets, tokenizer, micro_batch=micro_batch)
