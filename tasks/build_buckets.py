"""The stage build-buckets."""

from stagetune.tasks.runtime.task import stage_task
from stagetune.tasks.runtime.walk import Artifact, Walk


@stage_task
def build_buckets(run: Walk, data: Artifact, tokenizer: Artifact | None = None) -> Artifact:
    """Cuts the data into samples, and groups those of like length so that batches need little padding."""
    return run.produce(run.stages.build_buckets, data, tokenizer)
