"""The stages that train: the probe, the tokenizer and the predictor."""

from pathlib import Path
from typing import Any

from stagetune.training.config.schema import Training
from stagetune.training.engine.objective import Objective
from stagetune.training.engine.probe import probe
from stagetune.training.engine.trainer import train
from stagetune.training.engine.world import World
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.forecasting.data.bars import CachedBars
from stagetune.training.forecasting.data.index import WindowIndex
from stagetune.training.forecasting.data.windows import TrainingData
from stagetune.training.forecasting.families import FAMILIES
from stagetune.training.forecasting.model.family import Start, part_folder
from stagetune.training.forecasting.model.lineage import Lineage
from stagetune.training.pipeline.job import Job


def probe_batch_size(job: Job[ForecastConfig], world: World) -> None:
    probe(job, world, objectives(job, world))


def finetune_tokenizer(job: Job[ForecastConfig], world: World) -> None:
    _finetune(job, world, "tokenizer", earlier={})


def finetune_predictor(job: Job[ForecastConfig], world: World) -> None:
    tokenizer = job.inputs.get("finetune-tokenizer")
    _finetune(job, world, "predictor", earlier={"tokenizer": Start(tokenizer)} if tokenizer else {})


def objectives(job: Job[ForecastConfig], world: World) -> dict[str, tuple[Objective[Any, Any], Training]]:
    """Every part's objective, before any has trained."""
    family, data = FAMILIES[job.config.predictor.family], _training_data(job, world)
    starts = {part: _start(job, part) for part in family.parts}
    return {part: (family.objective(part, data, starts), getattr(job.config, part)) for part in starts}


def _finetune(job: Job[ForecastConfig], world: World, part: str, earlier: dict[str, Start]) -> None:
    start, settings = _start(job, part), getattr(job.config, part)
    objective = FAMILIES[job.config.predictor.family].objective(
        part, _training_data(job, world), earlier | {part: start}
    )
    lineage = Lineage()
    if isinstance(start.model, Path) and not start.fresh:
        lineage = Lineage.read(part_folder(start.model, part))
    if settings.trains:
        periods = WindowIndex.read(job.inputs["build-buckets"]).periods
        lineage |= Lineage(trained_until=periods["train"].last, used_until=periods["validation"].last)
    train(job, world, objective, settings, part)
    if world.is_main:
        lineage.write(job.output)


def _start(job: Job[ForecastConfig], part: str) -> Start:
    if "parent" in job.inputs:
        return Start(job.inputs["parent"])
    return Start(job.start(part), getattr(job.config, part).fresh)


def _training_data(job: Job[ForecastConfig], world: World) -> TrainingData:
    loss = getattr(job.config.predictor, "loss", None)  # the tokenizer's stage does not read it
    bars = CachedBars(job.inputs["cache-data"])
    return TrainingData.of(bars, job.inputs["build-buckets"], world.device, horizon_only=loss == "horizon")
