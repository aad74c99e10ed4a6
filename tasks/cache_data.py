"""The stage cache-data."""

from stagetune.tasks.runtime.task import stage_task
from stagetune.tasks.runtime.walk import Artifact, Walk


@stage_task
def cache_data(run: Walk) -> Artifact:
    """Reads and checks the user's files, and stores them in a form that later stages can memory-map."""
    return run.produce(run.stages.cache_data)
