"""Chronos on each target, with its seasons and level taken out."""

import json
import shutil
from dataclasses import replace
from datetime import datetime

import numpy as np
import pandas as pd
import pytest
import torch

from stagetune.training.forecasting.data.histories import Histories
from stagetune.training.forecasting.data.series import CLOSE, PRICES, VOLUME
from stagetune.training.forecasting.families.chronos.model import load_model
from stagetune.training.forecasting.families.chronos.network import ChronosNetwork
from stagetune.training.forecasting.families.chronos.objective import QuantileObjective
from stagetune.training.forecasting.families.chronos.residuals import Residuals, level_weights
from stagetune.training.forecasting.model.card import Card
from stagetune.training.forecasting.model.family import Examples, Start
from stagetune.training.forecasting.model.quantiles import NORMAL_SCORES, QUANTILES
from stagetune.training.forecasting.model.statistical import Statistical
from stagetune.training.forecasting.model.targets import TARGETS
from tests.forecasting.made_up import bars_around, cached

STEPS, ROWS = 3, np.array([30, 700, 1400])


@pytest.fixture(scope="module")
def bars(tmp_path_factory):
    """Afternoons have five times the volume."""
    times = pd.date_range("2025-01-01", periods=1500, freq="h")
    frame = bars_around(100 * np.exp(np.random.default_rng(1).normal(0, 0.003, len(times)).cumsum()), times)
    frame["volume"] *= np.where(times.hour >= 12, 5, 1)
    return cached(tmp_path_factory.mktemp("bars"), {"AAA": frame})


@pytest.fixture(scope="module")
def statistical(bars):
    return Statistical.fit(bars, list(TARGETS), STEPS, datetime(2026, 1, 1))


def forecast(folder, statistical, series, rows=ROWS, steps=STEPS):
    """[target, quantile, origin, step]."""
    own = {"volatility": statistical.volatility, "sizes": statistical.sizes}
    card = Card(family="chronos", lookbacks=[12], backbone_gives="targets", **own)
    forecaster = ChronosNetwork(folder, card, torch.device("cpu")).forecaster()
    return np.stack(list(forecaster.forecast(Histories.within(series, rows, steps)).quantiles.values()))


def changed(series, rows, columns, factor):
    values = np.array(series.values)
    values[rows, columns] *= factor
    return replace(series, values=values)


def test_seasons_and_level_are_taken_out_and_put_back(bars, statistical):
    histories = Histories.within(bars["AAA"], ROWS, STEPS)
    residuals = Residuals.of(statistical, histories, 512)
    volumes, is_afternoon = residuals.past[2, 2], pd.DatetimeIndex(bars["AAA"].times[1401 - 512 : 1401]).hour >= 12
    assert [volumes[is_afternoon].mean(), volumes[~is_afternoon].mean()] == pytest.approx([0, 0], abs=0.06)
    assert np.isfinite(residuals.past).sum(2).tolist() == [[31] * 3, [512] * 3, [512] * 3]
    outcomes = np.stack([histories.outcomes(target.values) for target in statistical.targets], 1)
    np.testing.assert_allclose(residuals.restored(residuals.ahead(outcomes)), outcomes)


def test_forecasts_follow_the_units_and_ignore_later_bars(published, bars, statistical):
    series, everything = bars["AAA"], slice(None)
    plain = forecast(published, statistical, series)
    scaled = changed(changed(series, everything, PRICES, 1e-4), everything, VOLUME, 1e6)
    scaled = forecast(published, statistical, changed(scaled, slice(701, None), everything, 3))
    np.testing.assert_allclose(scaled[:, :, :2] / plain[:, :, :2] / [[[[1e-4]]], [[[1]]], [[[1e6]]]], 1, rtol=1e-4)


def test_it_sees_512_bars_whatever_the_lookback(bolt, bars, statistical, tmp_path):
    folder = shutil.copytree(bolt, tmp_path / "long")
    config = json.loads((folder / "config.json").read_text())
    config["chronos_config"]["context_length"] = 2048
    (folder / "config.json").write_text(json.dumps(config))
    plain, inside, outside = (
        forecast(folder, statistical, changed(bars["AAA"], 1400 - back, CLOSE, factor), ROWS[2:])[0]
        for back, factor in ((0, 1), (511, 1.5), (513, 1.5))
    )
    assert np.abs(outside / plain - 1).max() < 1e-9 < 1e-5 < np.abs(inside / plain - 1).max()


def test_the_loss_is_that_of_the_served_quantiles(published, bars, statistical):
    histories = Histories.within(bars["AAA"], ROWS, STEPS)
    objective = QuantileObjective(Examples(statistical, histories, histories), Start(published))
    batch, residuals = objective._batch(histories, np.arange(3)), Residuals.of(statistical, histories, 512)
    served = residuals.ahead(forecast(published, statistical, bars["AAA"]).transpose(1, 2, 0, 3))
    errors = batch.outcomes - served[:, batch.is_counted] / batch.units
    levels = np.divide(QUANTILES, 100)[:, None, None]
    loss = objective.loss(load_model(published).train(), batch)
    assert loss.total.item() / loss.weight == pytest.approx(np.mean(errors * (levels - (errors < 0))), rel=1e-3)


def test_bolts_tails_reach_beyond_its_deciles(statistical):
    deciles = np.arange(1, 10) / 10
    normal = torch.distributions.Normal(0, 1).icdf(torch.tensor(deciles)).numpy()
    closes = level_weights(statistical, deciles.tolist(), 1)[0, 0] @ normal
    np.testing.assert_allclose(closes, NORMAL_SCORES, rtol=0.15, atol=1e-6)


@pytest.mark.parametrize(
    ("rows", "columns", "factor", "origin", "lacking"),
    [(slice(None), VOLUME, 0, 700, [2]), (690, PRICES, -1, 700, [0]), (0, VOLUME, 1, 5, [0, 1, 2])],
    ids=["no volume", "a negative price", "six bars"],
)
def test_the_statistical_model_stands_in(published, bars, statistical, rows, columns, factor, origin, lacking):
    series, origins = changed(bars["AAA"], rows, columns, factor), np.array([origin])
    ours = forecast(published, statistical, series, origins)
    theirs = statistical.forecast(Histories.within(series, origins, STEPS)).quantiles.values()
    assert np.isfinite(ours).all()
    assert [number for number, each in enumerate(theirs) if np.array_equal(each, ours[number])] == lacking


def test_it_forecasts_further_than_one_pass_reaches(bolt, bars, statistical):
    near, far = (forecast(bolt, statistical, bars["AAA"], steps=steps) for steps in (STEPS, 11))
    np.testing.assert_allclose(far[..., :STEPS], near, rtol=1e-6)
    assert (np.diff(far, axis=1) > 0).all()
