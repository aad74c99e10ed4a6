"""The signal's part in the stages: its training, and its rank IC on held-out dates beside two plain rules."""

import math
from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from stagetune.training.engine.learner import seeded_model
from stagetune.training.engine.trainer import fit
from stagetune.training.engine.world import World
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.forecasting.data.bars import CachedBars
from stagetune.training.forecasting.data.histories import Histories
from stagetune.training.forecasting.data.origins import choose_origins
from stagetune.training.forecasting.folder import RANKER
from stagetune.training.forecasting.head.parts import Averaging
from stagetune.training.forecasting.model.covariates.effects import Covariate
from stagetune.training.forecasting.ranking.inputs import MOMENTUM, REVERSAL, coming_returns, inputs_of
from stagetune.training.forecasting.ranking.network import Ranker
from stagetune.training.forecasting.ranking.objective import RankerObjective
from stagetune.training.forecasting.ranking.sections import FEWEST_SYMBOLS, Sections
from stagetune.training.forecasting.scoring.ranking import HEADLINE_STEP, RIVALS, RankIC, Ranking, rank_ics
from stagetune.training.forecasting.stages.rolling import as_known
from stagetune.training.pipeline.job import Job
from stagetune.training.pipeline.scores import SplitName

_MOST_ORIGINS = 2_000_000


def train_ranker(
    job: Job[ForecastConfig], world: World, histories: Histories, covariates: Sequence[Covariate], model: Path
) -> None:
    """Into a model's folder, if there is anything to rank. It takes seconds, so it keeps no checkpoint."""
    if objective := _objective(world, histories, covariates):
        settings = job.config.head.model_copy(update={"patience": None})  # one validation's gain is lost in its noise
        fit(job, world, objective, settings, "signal", model / RANKER, is_resumable=False)


def linear_ranker(world: World, histories: Histories, covariates: Sequence[Covariate] = ()) -> Ranker | None:
    if not (objective := _objective(world, histories, covariates)):
        return None
    model: Averaging[Ranker] = seeded_model(objective, 0)  # type: ignore[assignment]
    return model.network.to(world.device)


def _objective(world: World, histories: Histories, covariates: Sequence[Covariate]) -> RankerObjective | None:
    if len(histories.company) < FEWEST_SYMBOLS:
        return None
    return RankerObjective.of(
        histories, [each for each in covariates if not (each.is_idle or each.is_free)], world.device
    )


def judge_ranker(
    job: Job[Any], ranker: Ranker | None, bars: CachedBars, buckets: Path, split: SplitName, after: datetime | None
) -> Ranking | None:
    """On every origin of the split that is later than `after`. None if no date has enough symbols."""
    if not ranker or not (origins := choose_origins(bars, buckets, split, _MOST_ORIGINS, after)):
        return None
    histories = as_known(origins.histories, bars)
    sections, headline, done = Sections.of(histories), min(HEADLINE_STEP, histories.steps), 0
    steps, linear = sorted({1, headline, histories.steps}), ranker.linear.cpu().numpy()
    parts: dict[tuple[str, int], list[pd.Series]] = defaultdict(list)
    for places, inputs in inputs_of(histories, ranker.shape.symbols, ranker.shape.covariates):
        signal, ranks = ranker.of(inputs, histories.steps), inputs.ranks.astype(np.float64)
        contenders = {("signal", step): signal[:, step - 1] for step in steps} | {
            ("linear", headline): ranks @ linear[:, :headline][:, -1],
            ("reversal", headline): -ranks[:, REVERSAL],
            ("momentum", headline): ranks[:, MOMENTUM],
        }
        returns = coming_returns(histories[places])
        for (name, step), values in contenders.items():
            parts[name, step].append(rank_ics(values, returns[:, step - 1], sections.numbers[places]))
        job.progress(done := done + len(places), len(histories), "ranks")
    dates, found = np.unique(sections.times, return_inverse=True)[1], {}
    for (name, step), own in parts.items():
        if len(by_section := pd.concat(own)):
            by_date = by_section.set_axis(dates[by_section.index.to_numpy(np.int64)])
            found[name, step] = RankIC.of(by_date, math.ceil(origins.reach * step / histories.steps))
    if not found:
        return None
    return Ranking(
        **dict(found["signal", headline]),
        step=headline,
        steps={step: found["signal", step] for step in steps},
        **{name: found[name, headline] for name in RIVALS},
    )
