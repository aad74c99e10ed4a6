"""The stage probe-batch-size."""

from stagetune.tasks.runtime.task import stage_task
from stagetune.tasks.runtime.walk import Artifact, Walk


@stage_task
def probe_batch_size(run: Walk, buckets: Artifact) -> Artifact:
    """Finds the largest micro-batch that fits in memory, by taking real optimizer steps under torchrun."""
    if run.config.runtime.micro_batch != "auto":
        return run.skip(run.stages.probe_batch_size, "runtime.micro_batch is set", buckets)
    return run.produce(run.stages.probe_batch_size, buckets)
