"""The finetune-head stage. It reads only the training split, so the whole validation split is left to weigh it."""

from datetime import datetime
from functools import partial
from pathlib import Path

import numpy as np

from stagetune.training.engine.randomness import Ids, shuffled
from stagetune.training.engine.trainer import train
from stagetune.training.engine.world import World
from stagetune.training.forecasting.config import ForecastConfig, HeadTraining
from stagetune.training.forecasting.data.bars import Bars
from stagetune.training.forecasting.data.histories import Histories
from stagetune.training.forecasting.data.index import WindowIndex
from stagetune.training.forecasting.data.origins import split_by_dates, training_origins
from stagetune.training.forecasting.families import FAMILIES
from stagetune.training.forecasting.head.inputs import Reader, company_of
from stagetune.training.forecasting.head.network import Head, Shape
from stagetune.training.forecasting.head.objective import HeadObjective, Samples, Views
from stagetune.training.forecasting.model.card import Card
from stagetune.training.forecasting.model.family import part_folder
from stagetune.training.forecasting.model.network import Network
from stagetune.training.forecasting.model.statistical import Statistical
from stagetune.training.forecasting.stages.covariates import bars_of, chosen_covariates
from stagetune.training.forecasting.stages.ranking import train_ranker
from stagetune.training.forecasting.stages.rolling import as_known
from stagetune.training.pipeline.job import Job

_MOST_CELLS = 3_000_000  # origins times steps, at 100 bytes each
_MOST_HELD_OUT = 6000
_ENOUGH_COMPANY = 20
_MOST_VIEW_SHARE, _VIEW_EPOCHS = 0.25, 4


def finetune_head(job: Job[ForecastConfig], world: World) -> None:
    config, bars, index = job.config, bars_of(job.inputs), WindowIndex.read(job.inputs["build-buckets"])
    period, covariates = index.periods["train"], chosen_covariates(job.inputs)
    statistical = Statistical.fit(
        bars, config.data.targets, index.horizon, period.last, period.first, covariates=covariates
    )
    histories = head_origins(bars, index, period.first, period.last)
    backbone = None
    if "predictor" in job.inputs:
        family = FAMILIES[config.predictor.family]
        card = Card(family=family.name, lookbacks=index.lookbacks, horizon=index.horizon, clip=index.clip)
        backbone = family.load({part: part_folder(job.inputs[part], part) for part in family.parts}, card, world.device)
    objective = head_objective(job, world, statistical, index.lookbacks[-1], histories, backbone, config.head)
    train(job, world, objective, config.head, "head")
    train_ranker(job, world, histories, covariates, job.output)


def head_origins(bars: Bars, index: WindowIndex, since: datetime, until: datetime) -> Histories:
    return as_known(training_origins(bars, index, since, until, _MOST_CELLS // index.horizon), bars)


def head_objective(
    job: Job[ForecastConfig],
    world: World,
    statistical: Statistical,
    lookback: int,
    histories: Histories,
    backbone: Network | None,
    settings: HeadTraining,
    start: Path | None = None,
) -> HeadObjective:
    """A head that goes on from `start` is being refitted, so nothing is held out."""
    if start:
        shape = Head.load(start).shape
        symbols, least_company = shape.symbols, shape.least_company
    else:
        symbols = list(dict.fromkeys(histories.symbols))
        usual = np.median(company_of(statistical, histories)[1])
        least_company = int(np.clip(usual / 2, 1, _ENOUGH_COMPANY)) if usual else None
    samples = Samples.of(
        Reader(statistical, lookback, symbols, least_company), histories, partial(job.progress, label="samples")
    )
    everything = np.arange(len(samples))
    trained, held_out = (everything, everything) if start else split_by_dates(histories)
    held_out = held_out[:: 1 + len(held_out) // _MOST_HELD_OUT]
    views = _views(job, world, backbone, histories, (trained, held_out), settings) if backbone else None
    shape = Shape(
        targets=statistical.names,
        symbols=symbols,
        least_company=least_company,
        horizon=histories.steps,
        **{name: getattr(samples.inputs, name).shape[-1] for name in ("own", "company", "ahead")},
        view=views.values.shape[1] if views else 0,
    )
    return HeadObjective(start or shape, samples, (trained, held_out), views, world.device)


def _views(
    job: Job[ForecastConfig],
    world: World,
    backbone: Network,
    histories: Histories,
    split: tuple[Ids, Ids],
    settings: HeadTraining,
) -> Views:
    trained, held_out = (
        own[np.sort(shuffled(np.arange(min(count, len(own))), len(own), 0))]
        for own, count in zip(split, (settings.views, 1 + settings.views // 10), strict=True)
    )
    ids = np.concatenate([trained, held_out])
    chosen = histories[ids]
    batches = job.fitted(backbone.batches([backbone.trimmed(history) for history in chosen], 1))
    seen = world.map(lambda places: backbone.views(chosen[places]), batches, partial(job.progress, label="backbone"))
    draws = (settings.steps or 1) * (settings.batch_size or 1)
    share = min(_MOST_VIEW_SHARE, _VIEW_EPOCHS * len(trained) / draws)
    return Views(ids, np.vstack(seen)[np.concatenate(batches).argsort()], len(trained), share)
