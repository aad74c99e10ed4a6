"""The stage probe-batch-size."""

from stagetune.tasks.runtime.artifact import Artifact
from stagetune.tasks.runtime.prefect.task import stage_task
from stagetune.tasks.runtime.run import Run


@stage_task
def probe_batch_size(run: Run, data: Artifact, buckets: Artifact, tokenizer: Artifact | None = None) -> Artifact:
    """Finds the largest micro-batch that fits in memory, by taking real optimizer steps under torchrun."""
    stage, inputs = run.stages.probe_batch_size, Artifact.joining(data, buckets, tokenizer)
    if stage and run.config.runtime.micro_batch != "auto":
        return run.skip(stage, "runtime.micro_batch is set", inputs)
    return run.produce(stage, inputs)
