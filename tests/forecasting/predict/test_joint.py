"""Paths across symbols, on bars whose ties to each other are known."""

import numpy as np
import pandas as pd
import pytest

import stagetune
from stagetune.training.forecasting.model.joint import Futures, Track
from tests.forecasting.made_up import bars_around

DAYS = pd.bdate_range(end="2024-12-31", periods=600)


def bars_of(symbol, moves, times=DAYS):
    return bars_around(100 * np.exp(0.01 * np.cumsum(moves)), times[-len(moves) :]).assign(symbol=symbol)


def noise(seed, count=600):
    return np.random.default_rng(seed).normal(size=count)


def like(moves, correlation, seed):
    return correlation * moves + np.sqrt(1 - correlation**2) * noise(seed, len(moves))


def across(model, frames, column="close", at=0, **options):
    """[path, symbol], at one of the times that all have."""
    paths = model.predict(pd.concat(frames), return_paths=True, **{"paths": 1000, **options})[1]
    wide = paths.pivot(index=["timestamp", "path"], columns="symbol", values=column).dropna()
    return wide.loc[wide.index.unique("timestamp")[at]]


@pytest.fixture(scope="module")
def model(small_run):
    return stagetune.load(small_run[1].model)


@pytest.mark.parametrize("step", [0, 4])
def test_paths_correlate_as_the_bars_did(model, step):
    wanted = {"A": 1, "TWIN": 0.999, "NEAR": 0.8, "APART": 0, "HEDGE": -0.6}
    frames = [bars_of(symbol, like(noise(0), each, seed + 1)) for seed, (symbol, each) in enumerate(wanted.items())]
    found = across(model, frames, at=step, horizon=5).corr()["A"]
    assert found.to_dict() == pytest.approx(wanted, abs=0.13)
    assert found["TWIN"] > 0.98


def test_a_symbols_own_closes_and_volumes_are_only_put_in_another_order(model):
    frames = [bars_of("A", noise(0)), bars_of("B", like(noise(0), 0.9, 1))]
    for column in ("close", "volume"):
        together, alone = (across(model, each, column, at=1)["A"] for each in (frames, frames[:1]))
        assert np.sort(together) == pytest.approx(np.sort(alone))
    assert across(model, frames).equals(across(model, frames[::-1]))
    assert not across(model, frames).equals(across(model, frames, seed=1))


def test_crashes_and_volume_are_shared_where_they_were(model):
    crashes, volumes = -8.0 * (noise(9) > 1.9), 1000 * np.exp(noise(8) / 2)
    frames = [bars_of(symbol, noise(seed) + crashes).assign(volume=volumes) for seed, symbol in enumerate("AB")]
    ranks = across(model, frames).rank(pct=True)
    assert (ranks <= 0.03).all(axis=1).sum() > 20
    assert (ranks > 0.97).all(axis=1).sum() < 6
    assert across(model, frames, "volume").corr().loc["A", "B"] > 0.9


def test_young_symbols_keep_their_ties_and_do_not_loosen_the_others(model):
    old = [bars_of(symbol, like(noise(0), 0.9, seed + 1)) for seed, symbol in enumerate("ABCDEFG")]
    young = {"YOUNG": like(noise(0), 0.9, 10)[-60:], "NEW": noise(11)[-3:], "X": noise(12)[-100:], "FLAT": np.zeros(50)}
    young["Y"] = like(noise(12), 0.95, 13)[-80:]
    found = across(model, [*old, *(bars_of(*each) for each in young.items()), bars_of("OLD", noise(14))]).corr()
    assert pytest.approx([0.81, 0.81, 0.95], abs=0.15) == [found.A.B, found.A.YOUNG, found.X.Y]
    assert found.A.NEW > 0.3
    assert abs(found.A.X) < 0.3


def test_markets_are_lined_up_by_instant_across_zones_and_trading_hours(model):
    hours, moves = pd.date_range(end="2024-12-18 18:00", periods=1500, freq="h", tz="UTC"), noise(0, 1500)
    tokyo = bars_of("TOKYO", moves, hours.tz_convert("Asia/Tokyo"))
    local = hours.tz_convert("America/New_York")
    is_open = (local.hour >= 10) & (local.hour < 16) & (local.day_of_week < 5)
    new_york = bars_of("NY", like(moves, 0.9, 1)[is_open], local[is_open])
    bars = pd.concat(frame.assign(timestamp=frame.timestamp.astype(str)) for frame in (tokyo, new_york))
    paths = model.predict(bars, paths=1000, return_paths=True)[1].query("step == 1")
    assert paths.timestamp.nunique() == 2
    assert pytest.approx(0.9, abs=0.07) == paths.pivot(index="path", columns="symbol", values="close").corr().NY.TOKYO


def test_missing_bars_do_not_loosen_a_pair(model):
    frames = [bars_of(symbol, like(noise(0), 0.95, seed + 1)) for seed, symbol in enumerate("AB")]
    holed = [frame[(noise(seed + 5) < 1) | (frame.index > 590)] for seed, frame in enumerate(frames)]
    assert pytest.approx(0.9, abs=0.06) == across(model, holed).corr().A.B


def relived(moves, has_bar):
    """[step, symbol, path]: the walks that order the paths, where all have the last bar."""
    sessions, has_bar = np.arange(moves.shape[1]), has_bar | (np.arange(moves.shape[1]) == moves.shape[1] - 1)
    ahead, closes = len(sessions) + np.arange(10), 1000 + moves.cumsum(1)
    futures = Futures(
        [Track(sessions[kept], own[kept], ahead) for own, kept in zip(closes, has_bar, strict=True)], 4000, 0
    )
    return futures.draws(np.arange(len(moves))).shocks.cumsum(2).transpose(2, 0, 1)


@pytest.mark.parametrize("missing", [0, 0.05, 0.1, 0.3])
def test_scattered_missing_bars_do_not_loosen_many_symbols(missing):
    moves = np.array([like(noise(0, 1000), 0.9, seed + 1) for seed in range(40)])
    has_bar = np.random.default_rng(0).random(moves.shape) > missing
    for walks in relived(moves, has_bar)[[0, -1]]:
        assert np.corrcoef(walks)[np.triu_indices(40, 1)].mean() == pytest.approx(0.8, abs=0.03)


def test_missing_bars_and_holidays_leave_markets_twins_hedges_and_strangers_as_they_are():
    markets, rng = (noise(0, 1000), like(noise(0, 1000), 0.5, 99)), np.random.default_rng(0)
    moves = np.array([like(markets[seed // 20], 0.9, seed + 1) for seed in range(40)])
    moves[:4] = noise(50, 1000), like(noise(50, 1000), 0.99, 51), -moves[2], np.zeros(1000)
    has_bar = (rng.random(moves.shape) > 0.08) & (rng.random((2, 1000)) > 0.05).repeat(20, 0)
    has_bar[4, :-10], has_bar[5, :700] = False, False
    found, whole = (np.corrcoef(relived(moves, own)[0]) for own in (has_bar, np.ones(moves.shape, bool)))
    assert np.isfinite(found).all()
    assert found[0, 1] > 0.96
    for pairs in (np.s_[0, 6:], np.s_[2, 6:20], np.s_[5, 6:20], np.s_[6:20, 20:], np.s_[20:30, 30:]):
        assert found[pairs].mean() == pytest.approx(whole[pairs].mean(), abs=0.05)


def test_a_market_that_closes_earlier_catches_up_a_day_later(model):
    frames = [bars_of("NY", noise(0)), bars_of("TOKYO", np.roll(noise(0), 1))]
    assert abs(across(model, frames, horizon=10).corr().NY.TOKYO) < 0.15
    assert across(model, frames, at=9, horizon=10).corr().NY.TOKYO > 0.6


def test_paths_that_are_not_joint_say_so(model):
    daily = [bars_of(symbol, noise(0)[:60]) for symbol in "AB"]
    hourly = bars_of("H", noise(0)[:60], pd.date_range(end="2024-12-31", periods=60, freq="h"))

    def says_so(frames, **options):
        return "not joint" in " ".join(model.predict(pd.concat(frames), return_paths=True, **options)[0].attrs["notes"])

    assert says_so(daily, raw=True)
    assert says_so([*daily, hourly])
    assert says_so([frame[-5:] for frame in daily])
    assert not says_so(daily)


def test_symbols_that_never_traded_together_still_get_paths(model):
    frames = [bars_of("OLD", noise(0)[:100], DAYS[:300]), bars_of("NEW", noise(1)[:100])]
    paths = model.predict(pd.concat(frames), return_paths=True)[1]
    assert (paths.groupby(["symbol", "step"]).close.nunique() == 200).all()
