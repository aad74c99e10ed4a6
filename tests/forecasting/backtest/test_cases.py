"""Small markets in which a careless back-test shows a profit that nobody could have made. AAA is the top pick."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import stagetune

CASES = Path(__file__).with_name("cases")


@pytest.fixture
def run(tmp_path, without_plots):
    def backtest(case, *overrides):
        shutil.copytree(CASES / case, tmp_path, dirs_exist_ok=True)
        return stagetune.backtest(tmp_path / "config.yaml", tmp_path / "forecasts.csv", overrides, top=1)

    return backtest


def bought(result):
    return pd.read_csv(result["positions"]).groupby("symbol")["timestamp"].first().str[:10].to_dict()


def test_origins_in_utc_meet_their_own_bars(run):
    assert run("bt_origins_in_utc")["net_return"] == pytest.approx(-0.117, abs=5e-4)


def test_a_reverse_split_is_refused_until_it_is_named(run):
    with pytest.raises(stagetune.InputError, match=r"(?s)AAA on 2024-03-13.*data\.jumps=splits"):
        run("bt_reverse_split_1_for_10")
    assert run("bt_reverse_split_1_for_10", "data.jumps=splits")["net_return"] == pytest.approx(0.054, abs=5e-4)


@pytest.mark.parametrize("case", ["bt_adj_close_unused", "bt_daily_two_exchanges_utc", "bt_stocks_and_coin"])
def test_the_top_pick_is_held_throughout(run, case):
    result = run(case)
    assert result["net_return"] == pytest.approx(0.054, abs=5e-4)
    assert (bought(result), result["unfilled"], result["warnings"]) == ({"AAA": "2024-01-30"}, 0, [])


def test_a_stray_open_is_not_bought(run):
    result = run("bt_bad_open")
    assert (bought(result)["AAA"], result["delayed"]) == ("2024-02-28", 1)
    assert result["net_return"] == pytest.approx(0.037, abs=5e-4)
    assert "AAA at 2024-02-27" in result["warnings"][0]


def test_a_halt_written_as_flat_bars_is_not_bought(run):
    assert run("bt_halt_flat_bars")["net_return"] == pytest.approx(0.053, abs=5e-4)


def test_locked_limit_days_are_not_bought(run):
    result = run("bt_limit_up_locked")
    assert (bought(result), result["unfilled"]) == ({"AAA": "2024-02-06"}, 1)
    assert result["net_return"] == pytest.approx(0.045, abs=5e-4)


def test_a_fall_below_zero_is_a_loss(run):
    result = run("bt_negative_to_the_end")
    assert (result["net_return"], result["delisted"]) == (pytest.approx(-20.007 / 49.247 - 1), 0)
    assert result["verdict"][0] == "The strategy lost everything."


def test_the_sharpe_ratio_of_one_session_counts_no_nights(run):
    assert run("bt_sharpe_one_day")["sharpe"] == pytest.approx(-9.9, abs=0.05)
