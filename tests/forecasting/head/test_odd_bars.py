"""Bars that have no logs, returns or history still get finite quantiles in order, and numpy has nothing to say."""

from pathlib import Path

import numpy as np
import pytest

import stagetune
from stagetune.training.forecasting.folder import load_card
from stagetune.training.forecasting.model.targets import SIZES, TARGETS, VOLUME_TARGET
from tests.forecasting.head.support import MARKET, from_rows, scrambled, series_of, write_without_backbone
from tests.forecasting.made_up import bars_around, market, stacked
from tests.support.runs import run_inline

pytestmark = [pytest.mark.filterwarnings("error::RuntimeWarning"), pytest.mark.xdist_group("market")]
PRICES = ["open", "high", "low", "close"]


def halted(bars, first, last):
    bars = bars.copy()
    bars.loc[first:last, PRICES] = bars.close[first - 1]
    bars.loc[first:last, "volume"] = 0
    return bars


PLAIN = MARKET["S0"][:700]
ODD = {
    "no volume": PLAIN.assign(volume=0),
    "volume in one bar": PLAIN.assign(volume=1000 * (PLAIN.index == 300)),
    "closes alone": PLAIN.assign(**dict.fromkeys(PRICES, PLAIN.close)),
    "flat": PLAIN.assign(**dict.fromkeys(PRICES, 5.0)),
    "a short halt": halted(PLAIN, 640, 680),
    "a long halt": halted(PLAIN, 100, 650),
    "through zero": bars_around(np.linspace(30, -30, 700) + np.sin(np.arange(700)), PLAIN.timestamp),
    "at zero": bars_around(np.abs(np.arange(700) % 50 - 25.0), PLAIN.timestamp),
    "wild": bars_around(np.tile([1e-3, 1e3], 350), PLAIN.timestamp).assign(volume=np.tile([1, 1e15], 350)),
}


def assert_sound(quantiles):
    assert np.isfinite(quantiles).all()
    assert (np.diff(quantiles, axis=0) >= 0).all()


@pytest.mark.parametrize("name", ODD)
def test_each_rung_from_any_origin_and_far_past_its_horizon(market_run, small_model, name):
    series = [series_of("odd", ODD[name]), *(series_of(*each) for each in MARKET.items())]
    histories = from_rows(series[:2], np.array([1, 2, 30, 299, 300, 350, 599, 620]), series, steps=70)
    alone, with_backbone = scrambled(market_run[1].model), scrambled(small_model)
    for rung in (alone.statistical, alone.head, alone.served, with_backbone.backbone):
        made = rung.forecast(histories).quantiles
        for target in TARGETS.values():
            assert_sound(made[target])
        assert all(made[target].min() >= 0 for target in SIZES)
        assert name != "no volume" or not made[VOLUME_TARGET][:, :8].any()


def test_predict_serves_them_all_beside_a_history_of_three_bars(market_run):
    frames = ODD | {"three bars": PLAIN[-3:]}
    table = stagetune.load(market_run[0]).predict(stacked(frames), horizon=5)
    assert set(table.symbol) == set(frames)
    for target in TARGETS:
        rows = table[(table.last_close > 0) | (target != "range")]  # prices below zero have no log ratio
        assert_sound(rows[sorted(table.filter(like=f"{target}_q"))].to_numpy().T)
    assert np.isfinite(table[[*PRICES, "volume"]].to_numpy()).all()


def test_a_spread_near_zero_is_not_taken_to_have_split(market_run):
    closes = 2 * np.sin(np.arange(700) / 40) + np.random.default_rng(0).normal(0, 0.1, 700)
    opens = np.roll(closes, 1) + np.random.default_rng(1).normal(0, 0.1, 700)
    spread = PLAIN.assign(open=opens, high=np.maximum(opens, closes), low=np.minimum(opens, closes), close=closes)
    table = stagetune.load(market_run[0]).predict(spread, horizon=1)
    assert table.close_q95[0] - table.close_q05[0] == pytest.approx(2 * 1.645 * np.diff(closes).std(), rel=0.5)
    assert "split" not in table["flags"][0]


def test_a_split_in_one_symbol_moves_no_others_forecast(market_run):
    bars = MARKET["S1"].assign(open=MARKET["S1"].close.shift().fillna(MARKET["S1"].open))[:700]
    traded, head = bars.astype({"volume": float}), scrambled(market_run[1].model).head
    traded.loc[:597, PRICES] *= 4
    traded.loc[:597, "volume"] /= 4
    made = []
    for own in (bars, traded):
        series = [series_of(*each) for each in (MARKET | {"S1": own}).items()]
        made.append(head.forecast(from_rows(series[:1], np.array([590, 598, 599]), series)).quantiles)
    for target in TARGETS.values():
        assert made[1][target] == pytest.approx(made[0][target], rel=1e-4)


@pytest.mark.charts
@pytest.mark.slow
def test_a_run_learns_among_them(tmp_path):
    config = write_without_backbone(tmp_path, ODD | {"plain": PLAIN}, promote={"refit": True})
    result = run_inline(config, "data.jumps=real")
    assert set(result.targets) == {"range", "volume"}
    for own in (result, *result.targets.values()):
        assert all(np.isfinite(metrics["pinball"]) for metrics in own.metrics.values())
    assert not any("not finite" in warning for warning in result.warnings)


def test_files_without_a_volume_have_no_such_target(tmp_path):
    frames = {symbol: bars.drop(columns="volume") for symbol, bars in market(2, 300).items()}
    result = run_inline(config := write_without_backbone(tmp_path, frames))
    assert list(result.targets) == list(load_card(Path(result.model)).sizes) == ["range"]
    table = stagetune.load(config).predict(stacked(frames))
    assert "volume_q50" not in table
    assert (table.volume == 0).all()


@pytest.mark.parametrize("blank", [slice(0, 250), slice(150, None)], ids=["starts", "stops"])
def test_a_volume_that_starts_or_stops_leaves_the_refitted_head_its_targets(tmp_path, blank):
    frames = market(2, 400)
    for bars in frames.values():
        bars.loc[blank, "volume"] = 0
    config = write_without_backbone(tmp_path, frames, promote={"refit": True}, calibrate={"blend": False})
    result = run_inline(config, "data.train_window=8d")
    assert_sound(stagetune.load(config).predict(stacked(frames))[["range_q05", "range_q95"]].to_numpy().T)
    assert stagetune.load(config).card.sizes.keys() == load_card(Path(result.model)).sizes.keys()
