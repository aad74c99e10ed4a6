from pathlib import Path

import numpy as np
import pandas as pd
import torch

from stagetune.training.forecasting.data.histories import Histories
from stagetune.training.forecasting.data.series import COLUMNS, Series
from stagetune.training.forecasting.folder import Ladder, Model
from stagetune.training.forecasting.model.quantiles import QUANTILES
from stagetune.training.forecasting.scoring.formulas import pinball
from tests.forecasting.made_up import TINY_HEAD, market, write_config, write_data
from tests.support.runs import stage

LOOKBACK, HORIZON = 24, 2
MARKET = market(6, 2000)


def write_without_backbone(folder, frames, **sections):
    write_data(folder, frames)
    data = {"lookback": LOOKBACK, "horizon": HORIZON, "split": {"validation": 0.2, "test": 0.2}}
    return write_config(folder, **{"data": data, "predictor": {"init": "none"}, "head": TINY_HEAD} | sections)


def ladder_of(folder):
    return Ladder(Model.load(Path(folder), torch.device("cpu")))


def scrambled(folder):
    """With random weights in the head, so that whatever it reads shows in its forecast."""
    ladder = ladder_of(folder)
    torch.manual_seed(0)
    for weights in ladder.model.head.parameters():
        torch.nn.init.normal_(weights, std=0.08)
    return ladder


def series_of(symbol, frame, clock=None):
    values = frame.reindex(columns=COLUMNS, fill_value=0).to_numpy(float)
    return Series(symbol, frame.timestamp.to_numpy("M8[us]"), values, clock)


def from_rows(series, rows, company=(), steps=HORIZON):
    """These origins of each series."""
    future = np.vstack([Histories.within(own, rows, steps).future for own in series])
    return Histories([own for own in series for _ in rows], np.tile(rows, len(series)), future, company)


def loss(forecaster, histories, target):
    made = forecaster.forecast(histories)
    references = made.references(target, LOOKBACK)
    quantiles = dict(zip(QUANTILES, target.scored(made.quantiles[target], references), strict=True))
    return pinball(quantiles, target.scored(histories.outcomes(target.values), references)).mean()


def scored(result):
    return pd.read_parquet(Path(stage(result, "validate").path, "forecasts.parquet"))


def versus_statistical(result):
    """By target."""
    sizes = {name: target.versus["statistical"] for name, target in result.targets.items()}
    return {"close": result.versus["volatility"], **sizes}
