"""Symbols that trade at different times, and what must not change a strategy's return."""

import numpy as np
import pandas as pd
import pytest

from stagetune import InputError
from stagetune.training.forecasting.commands.backtest.backtest import Backtest
from stagetune.training.forecasting.commands.backtest.performance import chance_of_edge, sessions_a_year
from stagetune.training.forecasting.commands.backtest.report import caveats
from tests.forecasting.backtest.support import (
    DAYS,
    PRICES,
    forecasts,
    gapping,
    holdings,
    noise,
    options,
    signals,
    trade,
)
from tests.forecasting.made_up import cached

OPEN_DAYS = DAYS[30:90].delete([7, 24, 25])  # with holidays, and over a change of the clocks
EVERY_DAY = pd.date_range(OPEN_DAYS[0] - pd.Timedelta(days=3), OPEN_DAYS[-1] + pd.Timedelta(days=2))
HOURS = pd.DatetimeIndex([day + pd.Timedelta(hours=9.5 + hour) for day in DAYS[45:55] for hour in range(7)])
ZONES = ["UTC", "Asia/Tokyo", "Europe/London", "America/Los_Angeles", "Asia/Kolkata", "Pacific/Auckland"]


def drawn(seed, times):
    """A market, its forecasts and a strategy."""
    rng = np.random.default_rng(seed)
    frames = {f"S{n}": gapping(10 * seed + n, days=times) for n in range(4)}
    strategy = {"top": int(rng.integers(1, 3)), "rebalance": int(rng.choice([1, 3, 5]))}
    return rng, frames, forecasts(frames, noise(seed)), strategy


def curves(test):
    return np.concatenate([test.net, test.benchmark_net, [test.ours.sharpe]])


@pytest.mark.parametrize("seed", range(6))
def test_the_same_instants_in_other_zones_change_no_return(seed):
    times = [OPEN_DAYS, OPEN_DAYS + pd.Timedelta(hours=16), HOURS][seed % 3]
    rng, frames, table, strategy = drawn(seed, times.tz_localize(["America/New_York", "Europe/Berlin"][seed % 2]))
    moved = {s: f.assign(timestamp=f["timestamp"].dt.tz_convert(rng.choice(ZONES))) for s, f in frames.items()}
    elsewhere = table.assign(origin=table["origin"].dt.tz_convert(rng.choice(ZONES)))
    strategy["bottom"] = seed % 2
    assert curves(trade(moved, elsewhere, **strategy)) == pytest.approx(curves(trade(frames, table, **strategy)))


@pytest.mark.parametrize("seed", range(4))
def test_a_split_with_its_adjusted_close_changes_no_return(seed):
    rng, frames, table, strategy = drawn(seed, OPEN_DAYS)
    split = {symbol: frame.assign(adj_close=frame["close"]) for symbol, frame in frames.items()}
    for frame in split.values():
        frame.loc[: rng.integers(len(frame) - 1), PRICES] *= rng.choice([0.1, 1.25, 2, 7])
    strategy["bottom"] = seed % 2
    after = trade(split, forecasts(split, noise(seed)), **strategy)
    assert curves(after) == pytest.approx(curves(trade(frames, table, **strategy)))


NEVER_HELD = {
    "a coin": (OPEN_DAYS, EVERY_DAY),
    "a stock among coins": (EVERY_DAY, OPEN_DAYS),
    "other holidays": (OPEN_DAYS, DAYS[30:90].delete([3, 11, 40])),
    "stamped at 05:00": (OPEN_DAYS, OPEN_DAYS + pd.Timedelta(hours=5)),
    "stamped the evening before": (OPEN_DAYS, OPEN_DAYS - pd.Timedelta(hours=1)),
    "stale": (OPEN_DAYS, pd.bdate_range("2019-01-01", periods=60)),
    "going on for longer": (OPEN_DAYS, DAYS),
    "listed late and delisted": (OPEN_DAYS, OPEN_DAYS[20:40]),
    "a coin on the hour": (HOURS, pd.date_range(DAYS[44], DAYS[56], freq="h")),
}


@pytest.mark.parametrize(("seed", "kind"), list(enumerate([*NEVER_HELD, *list(NEVER_HELD)[:3]])))
def test_a_symbol_that_is_never_held_changes_no_return(kind, seed):
    times, other_times = NEVER_HELD[kind]
    _, frames, table, strategy = drawn(seed, times)
    other = {"OTHER": gapping(99, days=other_times)}
    before = trade(frames, table, **strategy)
    after = trade(frames | other, pd.concat([table, forecasts(other, lambda _: -0.5)]), **strategy)
    assert after.net[after.pace_of(after.portfolio)[0]] == pytest.approx(before.net)
    assert after.ours.sharpe == pytest.approx(before.ours.sharpe)
    assert "OTHER" in after.market.symbols


def test_a_few_stale_files_do_not_stretch_the_period():
    _, frames, table, _ = drawn(0, OPEN_DAYS)
    stale = {name: gapping(n, days=pd.bdate_range("2019-01-01", periods=30)) for n, name in enumerate("XY")}
    test = trade(frames | stale, pd.concat([table, forecasts(stale, noise())]))
    assert test.net == pytest.approx(trade(frames, table).net)
    assert "leaves out 60 forecasts" in caveats(test)[0]


def test_an_order_waits_for_its_own_market():
    frames = {"COIN": gapping(0, days=EVERY_DAY), "STOCK": gapping(1, days=OPEN_DAYS)}
    friday = pd.Timestamp("2023-03-03")
    table = signals(frames, lambda frame: (frame is frames["STOCK"]) * np.where(frame["timestamp"] >= friday, 1, -1))
    test = trade(frames, table, cost_bps=0)
    coin, stock = (frame.set_index("timestamp") for frame in frames.values())
    made = (
        coin["open"]["2023-03-04"] / coin["open"]["2023-02-14"] * stock["close"].iloc[-1] / stock["open"]["2023-03-06"]
    )
    assert (test.ours.gross_return, test.portfolio.unfilled) == (pytest.approx(made - 1), 0)


def test_no_order_fills_before_the_deciding_bar_has_closed():
    """The 09:30 bar closes at 10:30, after the coin's 10:00 bar has opened."""
    frames = {"COIN": gapping(0, days=pd.date_range(DAYS[45], DAYS[46], freq="h")), "STOCK": gapping(1, days=HOURS[:7])}
    assert min(holdings(trade(frames, signals(frames, {"COIN": 1, "STOCK": 0})))) == DAYS[45] + pd.Timedelta(hours=11)


@pytest.mark.parametrize(
    ("times", "message"),
    [(DAYS, "B has bars of 1 day and A of 1 hour"), (HOURS.tz_localize("UTC"), "those of A have none")],
)
def test_bars_that_cannot_be_put_in_order_are_refused(times, message):
    frames = {"A": gapping(0, days=HOURS), "B": gapping(1, days=times)}
    with pytest.raises(InputError, match=message):
        trade(frames, signals(frames, noise()).astype({"origin": str}))


@pytest.mark.parametrize(
    ("times", "per_year"),
    [
        (HOURS[:14], 7 * 252),
        (HOURS + pd.Timedelta(hours=12), 7 * 252),
        (pd.date_range("2023-01-05", periods=24 * 5, freq="h"), 8766),
        (DAYS[:5], 252),
        (pd.bdate_range("2020-01-01", "2023-01-01"), 261),
        (pd.date_range("2023-01-01", periods=3, freq="W"), 52),
    ],
)
def test_a_year_has_as_many_bars_in_a_short_period_as_in_a_long_one(times, per_year):
    times = times.to_numpy("datetime64[us]")
    assert sessions_a_year(times, [times]) == pytest.approx(per_year, rel=0.01)


def test_on_random_walks_under_6_percent_of_strategies_beat_equal_weight(tmp_path):
    """Without costs, which would hide a test that is too keen, and with the fewest blocks that a test takes."""
    wins = []
    for seed in range(120):
        frames = {f"S{n}": gapping(4 * seed + n, 0.002, 0.005, DAYS[:51]) for n in range(4)}
        table = signals(frames, noise(seed)).assign(seen=False)
        test = Backtest(table, cached(tmp_path, frames), options(rebalance=5, cost_bps=0))
        wins.append(test.chance_of_edge >= 0.95)
    assert 0.01 < np.mean(wins) < 0.06


def test_ties_are_called_wins_under_6_percent_of_the_time():
    curves = np.exp(np.random.default_rng(0).normal(0, 0.01, (3000, 51)).cumsum(axis=1))
    assert 0.01 < np.mean([chance_of_edge(curve, np.ones(51), 5) >= 0.95 for curve in curves]) < 0.06


def period_ends(days, period):
    return pd.Series(days).groupby(days.to_period(period)).max()


@pytest.mark.parametrize(
    ("kind", "rebalance"), [("halted", 5), ("delisted", 7), ("weekly", None), ("weekly", 3), ("weekly", 7)]
)
def test_coins_that_rank_last_change_nothing_beside_halts_or_a_sparse_table(kind, rebalance):
    rng, frames, _, _ = drawn(0, OPEN_DAYS)
    frames["S0"] = frames["S0"].drop({"halted": range(17, 40), "delisted": range(17, 57), "weekly": []}[kind])
    table = signals(frames, lambda frame: rng.random(len(frame)) + (frame is frames["S0"]) * 0.8)
    if kind == "weekly":
        table = table[table["origin"].isin([OPEN_DAYS[0], *period_ends(OPEN_DAYS, "W")])]
    coins = {name: gapping(n, days=EVERY_DAY[3:-2]) for n, name in enumerate("XY")}
    before = trade(frames, table, rebalance=rebalance)
    after = trade(frames | coins, pd.concat([table, signals(coins, {"X": -1, "Y": -2})]), rebalance=rebalance)
    assert after.net[after.pace_of(after.portfolio)[0]] == pytest.approx(before.net, rel=1e-12)


def test_a_week_with_a_holiday_is_not_skipped():
    _, frames, table, _ = drawn(0, OPEN_DAYS)
    fridays = period_ends(OPEN_DAYS, "W")
    test = trade(frames, table[table["origin"].isin(fridays)], rebalance=5)
    assert list(test.market.times[list(test.schedule.signals)]) == list(fridays[:-1])


@pytest.mark.parametrize("rebalance", [None, 5])
def test_a_daily_shortlist_is_ranked_without_the_lists_before_it(rebalance):
    frames = {f"S{n}": gapping(n, days=OPEN_DAYS) for n in range(12)}
    table = signals(frames, noise()).sort_values("signal").groupby("origin").tail(2)
    test = trade(frames, table, rebalance=rebalance)
    assert list(test.schedule.signals) == list(range(0, len(OPEN_DAYS) - 1, rebalance or 1))
    assert {np.count_nonzero(~np.isnan(own)) for own in test.schedule.signals.values()} == {2}


def test_a_signal_dated_on_a_sunday_is_traded_on_monday():
    _, frames, _, _ = drawn(0, OPEN_DAYS)
    table = signals(frames, noise())
    fridays = table[table["origin"].isin(period_ends(OPEN_DAYS, "W"))]
    sundays = fridays.assign(origin=fridays["origin"].dt.to_period("W").dt.end_time.dt.normalize())
    assert trade(frames, sundays).net == pytest.approx(trade(frames, fridays).net)
    with pytest.raises(InputError, match="their symbol has no bar at their origin"):
        trade(frames, fridays.assign(origin=fridays["origin"] + pd.Timedelta(hours=9)))
