"""The stage finetune-tokenizer."""

from stagetune.tasks.runtime.artifact import Artifact
from stagetune.tasks.runtime.prefect.task import stage_task
from stagetune.tasks.runtime.run import Run


@stage_task
def finetune_tokenizer(
    run: Run, data: Artifact, buckets: Artifact | None = None, micro_batch: Artifact | None = None
) -> Artifact:
    """Learns or adopts a vocabulary for text. For price bars the tokenizer is a network, trained under torchrun."""
    return run.produce(run.stages.finetune_tokenizer, data, buckets, micro_batch=micro_batch)
