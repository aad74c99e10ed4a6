"""The stage cache-data."""

from dataclasses import replace

from stagetune.tasks.runtime.artifact import Artifact
from stagetune.tasks.runtime.prefect.task import stage_task
from stagetune.tasks.runtime.run import DryRun, Run
from stagetune.training.pipeline.stage import CACHE_DATA, CACHE_DATA_CHAMPION, Stage
from stagetune.training.registry.incumbents import check_name_clash
from stagetune.training.registry.registry import Version


@stage_task
def cache_data(run: Run) -> Artifact:
    """Reads and checks the user's files, and stores them in a form that later stages can memory-map."""
    data = run.produce(run.stages.cache_data)
    if run.incumbents and not isinstance(run, DryRun):
        with run.step(CACHE_DATA, data):
            if warning := check_name_clash(run.plan, run.incumbents, data.manifests[CACHE_DATA]):
                run.journal.warn(warning)
    return data


def own_data_stage(run: Run, version: Version, data: Artifact) -> Stage | None:
    """For a champion that reads the files another way than this run does. A dry run cannot tell until they are read."""
    if (read := data.manifests.get(CACHE_DATA)) is None:
        return None
    storage = run.plan.store.storage
    config = run.recipe.succession.reading_of(
        run.config, version.config, lambda name: storage.read(f"{read.folder}/{name}")
    )
    return replace(run.stages.cache_data, name=CACHE_DATA_CHAMPION, config=config) if config else None
