"""The stage build-buckets."""

from stagetune.tasks.runtime.artifact import Artifact
from stagetune.tasks.runtime.prefect.task import stage_task
from stagetune.tasks.runtime.run import Run


@stage_task
def build_buckets(run: Run, data: Artifact, tokenizer: Artifact | None = None) -> Artifact:
    """Cuts the data into samples, and groups those of like length so that batches need little padding."""
    return run.produce(run.stages.build_buckets, data, tokenizer)
