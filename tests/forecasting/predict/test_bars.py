"""Served bars and paths, against bars whose making is known."""

import numpy as np
import pandas as pd
import pytest

import stagetune
from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.data.bars import Bars
from stagetune.training.forecasting.data.histories import Histories
from stagetune.training.forecasting.data.series import CLOSE, HIGH, LOW, OPEN, VOLUME, Series
from stagetune.training.forecasting.model.paths import Alone
from stagetune.training.forecasting.model.statistical import Statistical
from stagetune.training.forecasting.model.targets import RANGE_TARGET, TARGETS, VOLUME_TARGET
from stagetune.training.forecasting.scoring.stops import stop_chances, stop_distances, stop_scores
from tests.forecasting.made_up import walk

LOOKBACK, STEPS = 90, 5


def traded(count, seed=0):
    """Daily bars of 30 ticks after a night's gap. Busy days are wide and heavy, and come in runs."""
    rng = np.random.default_rng(seed)
    busy = np.exp(0.1 * np.convolve(rng.normal(size=count + 99), 0.95 ** np.arange(100), "valid"))
    ticks = 0.002 * busy[:, None] * rng.normal(size=(count, 30)) * np.append(3, np.ones(29))
    prices = 100 * np.exp(ticks.cumsum().reshape(ticks.shape))
    volumes = 1e5 * np.ptp(np.log(prices), axis=1) * rng.lognormal(0, 0.2, count)
    values = [prices[:, 0], prices.max(1), prices.min(1), prices[:, -1], volumes, volumes * prices[:, -1]]
    return Series("AAA", pd.bdate_range("2000-01-03", periods=count).to_numpy("M8[us]"), np.column_stack(values))


def anatomy(bars, before):
    """Of each bar: its gap, its move and its true range, in logs, and its volume."""
    ranges = np.log(np.maximum(bars[..., HIGH], before) / np.minimum(bars[..., LOW], before))
    return (
        np.abs(np.log(bars[..., OPEN] / before)),
        np.abs(np.log(bars[..., CLOSE] / before)),
        ranges,
        bars[..., VOLUME],
    )


def assert_valid(bars):
    assert np.isfinite(bars[["open", "high", "low", "close", "volume", "amount"]]).all(axis=None)
    assert (bars.high >= bars[["open", "close"]].max(axis=1)).all()
    assert (bars.low <= bars[["open", "close"]].min(axis=1)).all()
    assert (bars[["volume", "amount"]] >= 0).all(axis=None)
    assert bars.attrs["repaired_bars"] == 0


@pytest.fixture(scope="module")
def forecast():
    series = traded(4000)
    model = Statistical.fit(Bars([series]), list(TARGETS), STEPS, series.times[2000].item())
    return model.forecast(Histories.within(series, np.arange(2000, 3990, STEPS), STEPS))


@pytest.fixture(scope="module")
def served(forecast):
    """Each is [history, path, step]."""
    bars = np.concatenate([bars for _, bars in forecast.paths(Alone(200, 0), LOOKBACK)])
    lasts = np.broadcast_to(forecast.histories.last_closes[:, None, None], (len(bars), 200, 1))
    return anatomy(bars, np.concatenate([lasts, bars[..., :-1, CLOSE]], 2))


def test_the_paths_ranges_and_volumes_follow_their_quantiles(forecast, served):
    for target, sizes, tolerance in ((RANGE_TARGET, served[2], 0.03), (VOLUME_TARGET, served[3], 0.005)):
        shares = (sizes < forecast.quantiles[target][1:-1, :, None]).mean((1, 2, 3))
        assert shares == pytest.approx([0.05, 0.25, 0.5, 0.75, 0.95], abs=tolerance)


def test_opens_gap_and_large_moves_are_wide_and_heavy_as_in_the_history(forecast, served):
    values = forecast.histories.series[0].values

    def figures(gaps, moves, ranges, volumes):
        together = np.corrcoef([each.ravel() for each in (moves, ranges, volumes)])
        return (gaps / ranges).mean(), (moves / ranges).mean(), together[0, 1], together[1, 2]

    assert figures(*served) == pytest.approx(figures(*anatomy(values[1:], values[:-1, CLOSE])), abs=0.08)


def test_the_paths_chance_of_touching_a_stop_comes_true_and_beats_a_random_walks(forecast):
    distances = stop_distances(forecast.histories, LOOKBACK)
    ours, walks = stop_scores(forecast.histories, distances, stop_chances(forecast, distances, 0, LOOKBACK))
    assert ours["stop_chance"] == pytest.approx(ours["stop_touched"], abs=0.03)
    assert ours["stop_brier"] < walks["stop_brier"]


def test_a_run_scores_the_stops(small_run):
    ours, walks = (small_run[1].metrics[name] for name in ("model", "baseline"))
    assert 0 < ours["stop_touched"] == walks["stop_touched"] < 1
    assert walks["stop_chance"] == pytest.approx(0.3173, abs=1e-4)
    assert 0.1 < ours["stop_chance"] < 0.4


def test_odd_histories_get_valid_bars(small_model):
    prices = ["open", "high", "low", "close"]
    frames = {
        "two bars": walk(2),
        "flat": walk(40).assign(**dict.fromkeys(prices, 5.0)),
        "untraded": walk(40).assign(volume=0),
        "closes only": walk(40).assign(**dict.fromkeys(prices, walk(40).close)),
        "negative": walk(40).assign(**{name: walk(40)[name] - 200 for name in prices}),
        "wild": walk(40, step=1.5),
    }
    bars = pd.concat(frame.assign(symbol=symbol) for symbol, frame in frames.items())
    table, paths = stagetune.load(small_model).predict(bars, return_paths=True)
    assert_valid(table)
    assert_valid(paths)
    assert table.query("symbol == 'negative'")[["range_q50", "volatility"]].isna().all(axis=None)
    assert (paths.query("symbol == 'untraded'").volume == 0).all()


def test_by_default_the_paths_reach_the_tails_and_have_the_tables_volatility(small_model):
    table, paths = stagetune.load(small_model).predict(walk(60), return_paths=True)
    both = paths.merge(table, on="step", suffixes=("", "_mean"))
    assert paths.path.nunique() == 200
    assert (both.close < both.close_q01).sum() == (both.close > both.close_q99).sum() == 2 * len(table)
    assert (both.close / both.last_close).groupby(both.step).std().to_numpy() == pytest.approx(table.volatility, 0.02)


def test_any_quantiles_lie_in_order_among_the_usual_ones(small_model):
    model = stagetune.load(small_model)
    table, paths = model.predict(walk(60), quantiles=[0.975, 0.025, 0.5, 0.1], paths=2000, return_paths=True)
    for target in TARGETS:
        assert (np.diff(table[[f"{target}_q{level}" for level in ("02.5", "05", 10, 25, 95, 97.5)]]) > 0).all()
    for target in ("close", "volume"):
        assert paths.groupby("step")[target].quantile(0.1).to_numpy() == pytest.approx(table[f"{target}_q10"], 1e-3)
    for wrong in ("2.5,97.5", "5%", [0]):
        with pytest.raises(InputError, match="quantiles"):
            model.predict(walk(60), quantiles=wrong)
