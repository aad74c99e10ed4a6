"""The stage cache-data."""

from dataclasses import replace

from stagetune.tasks.runtime.task import stage_task
from stagetune.tasks.runtime.walk import Artifact, Walk
from stagetune.training.pipeline.stage import CACHE_DATA, CACHE_DATA_CHAMPION, Stage
from stagetune.training.registry.registry import Version


@stage_task
def cache_data(run: Walk) -> Artifact:
    """Reads and checks the user's files, and stores them in a form that later stages can memory-map."""
    return run.produce(run.stages.cache_data)


def own_data_stage(run: Walk, version: Version, before: Artifact) -> Stage | None:
    """For a champion that reads the files another way than this run does. A plan cannot tell until they are read."""
    if (data := before.manifests.get(CACHE_DATA)) is None:
        return None
    storage = run.plan.store.storage
    config = run.recipe.reading_of(run.config, version.config, lambda name: storage.read(f"{data.folder}/{name}"))
    return replace(run.stages.cache_data, name=CACHE_DATA_CHAMPION, config=config) if config else None
