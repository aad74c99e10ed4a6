"""The stages that train: the probe, the tokenizer and the predictor."""

from collections.abc import Sequence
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
from stagetune.training.forecasting.data.origins import split_by_dates
from stagetune.training.forecasting.data.windows import HELD_OUT_WINDOWS, TrainingData, Windows
from stagetune.training.forecasting.families import FAMILIES
from stagetune.training.forecasting.model.covariates.effects import Covariate
from stagetune.training.forecasting.model.family import Examples, Start, part_folder
from stagetune.training.forecasting.model.lineage import Lineage
from stagetune.training.forecasting.model.statistical import Statistical
from stagetune.training.forecasting.stages.covariates import bars_of, chosen_covariates
from stagetune.training.forecasting.stages.rolling import as_known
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
    starts = {part: _start(job, part) for part in FAMILIES[job.config.predictor.family].parts}
    return {part: (_objective(job, world, part, starts), getattr(job.config, part)) for part in starts}


def _finetune(job: Job[ForecastConfig], world: World, part: str, earlier: dict[str, Start]) -> None:
    start, settings = _start(job, part), getattr(job.config, part)
    objective = _objective(job, world, part, earlier | {part: start})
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


def _objective(job: Job[ForecastConfig], world: World, part: str, starts: dict[str, Start]) -> Objective[Any, Any]:
    family, buckets = FAMILIES[job.config.predictor.family], job.inputs["build-buckets"]
    bars = bars_of(job.inputs)
    if family.gives == "targets":
        examples = _examples(bars, buckets, job.config.data.targets, chosen_covariates(job.inputs))
        return family.target_objective(examples, starts[part])
    loss = getattr(job.config.predictor, "loss", None)  # the tokenizer's stage does not read it
    return family.objective(part, TrainingData.of(bars, buckets, world.device, loss == "horizon"), starts)


def _examples(bars: CachedBars, buckets: Path, targets: Sequence[str], covariates: Sequence[Covariate]) -> Examples:
    """From the training split alone, so that the dates that weigh the backbone did not also choose its checkpoint."""
    index = WindowIndex.read(buckets)
    period = index.periods["train"]
    # As calibrate will fit it.
    statistical = Statistical.fit(bars, targets, index.horizon, period.last, period.first, covariates=covariates)
    histories = as_known(Windows(bars, buckets, "train").histories(), bars)
    trained, held_out = split_by_dates(histories)
    return Examples(statistical, histories[trained], histories[held_out].evenly(HELD_OUT_WINDOWS))
