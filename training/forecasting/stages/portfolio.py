"""validate's test of the joint paths: the one-step value at risk of equal weights in the symbols of each time."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from stagetune.training.forecasting.data.histories import evenly
from stagetune.training.forecasting.model.forecast import Forecast
from stagetune.training.forecasting.model.joint import by_kind
from stagetune.training.forecasting.scoring.breaches import Record
from stagetune.training.forecasting.scoring.portfolio import LEVELS, Replay
from stagetune.training.pipeline.job import Job
from stagetune.training.pipeline.panel import Panel
from stagetune.training.pipeline.scores import Study

if TYPE_CHECKING:
    from stagetune.training.engine.world import World  # the report has no use for torch

_FILE = "risk.parquet"
_FEWEST_TIMES, _MOST_TIMES = 20, 2500


def portfolio_studies(job: Job[Any], world: "World", forecast: Forecast) -> dict[str, Study]:
    """Of the commonest kind of bars. Empty if too few times have several symbols."""
    series, places = zip(*forecast.histories.by_series(), strict=True)
    kind, members = max(by_kind(series).items(), key=lambda pair: len(pair[1]))
    if len(members) < 2:
        return {}
    replay = Replay(forecast[np.concatenate([places[member] for member in members])], kind, LEVELS, job.config.seed)
    if len(periods := replay.periods()) < _FEWEST_TIMES:
        return {}
    periods = [periods[place] for place in evenly(len(periods), _MOST_TIMES)]
    table = replay.table(periods, world.map(replay.losses, periods, partial(job.progress, label="portfolio")))
    if world.is_main:
        table.to_parquet(job.output / _FILE, index=False)
    record = Record.of(table, LEVELS)
    return {"risk": Study(result=record.document(), verdicts=[record.verdict("An equal-weight portfolio's")])}


def portfolio_panels(folder: Path) -> Iterator[Panel]:
    """From a validate stage's folder."""
    if (folder / _FILE).is_file():
        table = pd.read_parquet(folder / _FILE)
        yield Record.of(table, LEVELS).panel("An equal-weight portfolio", table)
