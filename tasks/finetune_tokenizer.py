"""The stage finetune-tokenizer."""

from stagetune.tasks.runtime.task import stage_task
from stagetune.tasks.runtime.walk import Artifact, Walk


@stage_task
def finetune_tokenizer(run: Walk, data: Artifact, micro_batch: Artifact | None = None) -> Artifact:
    """Learns or adopts a vocabulary for text. For price bars the tokenizer is a network, trained under torchrun."""
    return run.produce(run.stages.finetune_tokenizer, data, micro_batch=micro_batch)
