"""The volatility model, on simulated bars whose true volatility is known."""

import numpy as np
import pandas as pd
import pytest

from stagetune.training.forecasting.data.histories import Histories
from stagetune.training.forecasting.model.quantiles import NORMAL_SCORES, QUANTILES
from stagetune.training.forecasting.model.targets import CLOSE_TARGET
from stagetune.training.forecasting.model.volatility import Volatility
from stagetune.training.forecasting.scoring.formulas import pinball
from tests.forecasting.made_up import bars_around, cached, walk

TRAINED = 12_000


def clustered(count=18_000, tails=None):
    """Hourly bars of a GARCH process in which one hour of the day moves three times as much, and each bar's scale."""
    rng, times = np.random.default_rng(0), pd.date_range("2020-01-01", periods=count, freq="h")
    shocks = rng.standard_t(tails, count) * np.sqrt(1 - 2 / tails) if tails else rng.normal(size=count)
    variances = np.ones(count)
    for bar in range(1, count):
        variances[bar] = 0.02 + (0.08 * shocks[bar - 1] ** 2 + 0.9) * variances[bar - 1]
    scales = 0.003 * np.sqrt(variances) * np.where(times.hour == 14, 3, 1)
    return bars_around(100 * np.exp(np.cumsum(scales * shocks)), times), scales


def forecast(model, bars, rows, steps):
    """Returns: the quantiles, and the outcomes."""
    ahead, closes = rows[:, None] + np.arange(1, steps + 1), bars.values[:, 3]
    quantiles = model.forecast(Histories.within(bars["A"], rows, steps)).quantiles[CLOSE_TARGET]
    return quantiles / closes[rows, None] - 1, closes[ahead] / closes[rows, None] - 1


def test_it_finds_clusters_and_the_time_of_day(tmp_path):
    frame, scales = clustered()
    bars, rows = cached(tmp_path, {"A": frame}), np.arange(TRAINED, len(frame) - 1)
    quantiles, outcomes = forecast(Volatility.fit(bars, 1, frame.timestamp[TRAINED]), bars, rows, 1)

    def loss(quantiles):
        return pinball(dict(zip(QUANTILES, quantiles, strict=True)), outcomes).mean()

    truth = loss(NORMAL_SCORES[:, None, None] * scales[rows + 1, None])
    assert loss(quantiles) < 1.005 * truth
    assert loss(NORMAL_SCORES[:, None, None] * outcomes.std()) > 1.04 * truth


def test_fat_tails_are_breached_as_often_as_promised_even_beyond_the_horizon(tmp_path):
    frame, _ = clustered(tails=4)
    bars = cached(tmp_path, {"A": frame})
    model = Volatility.fit(bars, 3, frame.timestamp[TRAINED])
    quantiles, outcomes = forecast(model, bars, np.arange(TRAINED, len(frame) - 5), 5)
    assert (np.diff(quantiles, axis=0) > 0).all()
    shares = 100 * (outcomes < quantiles).mean((1, 2))
    assert shares == pytest.approx(QUANTILES, abs=2)
    assert shares[[0, -1]] == pytest.approx([1, 99], abs=0.4)


def test_later_bars_change_neither_the_fit_nor_a_forecast(tmp_path):
    frame, rows, made = walk(1500), np.array([5, 700, 1200]), []
    for name, factor in (("same", 1), ("changed", -3)):
        frame.loc[1201:, ["open", "high", "low", "close"]] *= factor
        (tmp_path / name).mkdir()
        bars = cached(tmp_path / name, {"A": frame})
        made.append(forecast(Volatility.fit(bars, 2, frame.timestamp[1200]), bars, rows, 2)[0])
    np.testing.assert_array_equal(*made)


@pytest.mark.parametrize(
    "closes",
    [np.full(40, 5.0), np.linspace(3, -3, 40) + np.sin(np.arange(40)), np.array([1, 2, 1.0]), np.tile([1e-3, 1e3], 20)],
    ids=["flat", "through zero", "three bars", "wild"],
)
def test_odd_series_get_finite_ordered_quantiles_around_the_last_close(tmp_path, closes):
    frame = bars_around(closes, pd.bdate_range("2024-01-01", periods=len(closes)))
    bars, last = cached(tmp_path, {"A": frame}), np.array([len(closes) - 1])
    model = Volatility.fit(bars, 2, frame.timestamp.iloc[-1])
    known = Histories.at_ends([bars["A"]], bars.times[last, None] + np.timedelta64(1, "D"))
    quantiles = model.forecast(known).quantiles[CLOSE_TARGET]
    assert np.isfinite(quantiles).all() and (np.diff(quantiles, axis=0) >= 0).all()
    assert quantiles[QUANTILES.index(50)] == bars.values[-1, 3]
    assert closes.min() <= 0 or quantiles.min() >= 0
