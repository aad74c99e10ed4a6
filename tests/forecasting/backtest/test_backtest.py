import json

import numpy as np
import pandas as pd
import pytest

import stagetune
from stagetune import InputError
from tests.forecasting.made_up import write_config, write_data
from tests.support.commands import command

DAYS = pd.bdate_range("2023-01-02", periods=121)


def bars(opens, closes, days=DAYS):
    table = {"timestamp": days[: len(opens)], "open": opens, "close": closes, "volume": 1000}
    return pd.DataFrame(table).assign(high=np.maximum(opens, closes), low=np.minimum(opens, closes))


def gapping(seed, gap=0.02, day=0.01):
    """Prices that move overnight and by day."""
    moves = np.random.default_rng(seed).normal(0, [gap, day], (len(DAYS), 2))
    return bars(*(10 ** (seed % 3) * 20 * np.exp(moves.cumsum()).reshape(-1, 2).T))


def forecasts(frames, returns):
    """`returns(frame)` gives the forecast from each bar; NaN is none."""
    tables = [
        pd.DataFrame({"symbol": symbol, "origin": frame["timestamp"], "step": 1, "last_close": frame["close"]}).assign(
            close_q50=frame["close"] * (1 + returns(frame))
        )
        for symbol, frame in frames.items()
    ]
    return pd.concat(tables).dropna()


def noise(seed=0):
    rng = np.random.default_rng(seed)
    return lambda frame: rng.normal(0, 0.01, len(frame))


@pytest.fixture
def backtest(tmp_path):
    def run(frames, table, **options):
        write_data(tmp_path, frames)
        return stagetune.backtest(write_config(tmp_path), table, **options)

    return run


def positions(result):
    table = pd.read_csv(result["positions"], parse_dates=["timestamp"])
    return table.pivot_table("weight", "timestamp", "symbol", fill_value=0.0)


@pytest.mark.parametrize(("cost_bps", "tolerance"), [(0, 1e-9), (10, 2e-5)])
def test_it_agrees_with_bt_on_the_same_weights(backtest, cost_bps, tolerance):
    """bt takes a trade's cost out of that trade, and we out of all holdings, so with costs they differ a little."""
    import bt

    frames = {f"S{seed}": gapping(seed) for seed in range(8)}
    result = backtest(frames, forecasts(frames, noise()), top=3, rebalance=5, cost_bps=cost_bps)

    # bt has one price a row, so each bar becomes two rows: its open, where it trades, and its close.
    opens, closes = (
        pd.DataFrame({s: f[name].to_numpy() for s, f in frames.items()}, DAYS) for name in ("open", "close")
    )
    closes.index += pd.Timedelta(hours=6)
    weights = positions(result).reindex(columns=list(frames), fill_value=0.0)
    strategy = bt.Strategy("top", [bt.algos.WeighTarget(weights), bt.algos.Rebalance()])
    theirs = bt.Backtest(
        strategy,
        pd.concat([opens, closes]).sort_index(),
        commissions=lambda quantity, price: abs(quantity) * price * cost_bps / 1e4,
        integer_positions=False,
    )
    theirs.run()
    values = theirs.strategy.values[closes.index] / theirs.initial_capital
    trades = theirs.strategy.get_transactions()
    traded = (trades["price"] * trades["quantity"].abs()).groupby(level=0).sum()

    assert 1 + pd.read_csv(result["equity"])["net_return"].to_numpy() == pytest.approx(values, rel=10 * tolerance)
    assert result["net_return"] == pytest.approx(values.iloc[-1] - 1, abs=10 * tolerance)
    assert result["max_drawdown"] == pytest.approx(-values.calc_max_drawdown(), abs=10 * tolerance)
    assert result["turnover"] == pytest.approx(
        (traded / theirs.strategy.values[traded.index]).sum(), rel=100 * tolerance
    )
    per_year = 120 / ((DAYS[-1] - DAYS[0]).days / 365.25)
    assert result["sharpe"] == pytest.approx(values.pct_change().calc_sharpe(nperiods=per_year), abs=100 * tolerance)
    assert result["sharpe_interval"][0] < result["sharpe"] < result["sharpe_interval"][1]


def test_forecasts_that_know_only_the_overnight_gap_earn_nothing(backtest):
    def gap(frame):
        return frame["open"].shift(-1) / frame["close"] - 1

    frames = {f"S{seed}": gapping(seed) for seed in range(20)}
    knows_gap = backtest(frames, forecasts(frames, gap), top=4, cost_bps=0)
    at_the_close = pd.DataFrame({s: gap(frame) for s, frame in frames.items()}).dropna()
    assert (1 + np.sort(at_the_close, 1)[:, -4:].mean(1)).prod() > 15  # what filling at the close would have shown
    assert "cannot be told apart" in knows_gap["verdict"][0]
    assert knows_gap["sharpe_interval"][0] < 0 < knows_gap["sharpe_interval"][1]

    knows_day = backtest(frames, forecasts(frames, lambda f: (f["close"] / f["open"] - 1).shift(-1)), top=4, cost_bps=0)
    assert knows_day["gross_return"] > 2
    assert "beats equal weight" in knows_day["verdict"][0]


def test_a_single_jump_that_was_foreseen_earns_exactly_nothing(backtest):
    prices = np.array([10.0, 10, 10, 20, 20, 20])
    frames = {"A": bars(prices, prices)}
    result = backtest(frames, forecasts(frames, lambda f: f["open"].shift(-1) / f["close"] - 1), cost_bps=10)
    assert (result["top"], result["gross_return"], result["turnover"]) == (None, 0, 2)
    assert result["net_return"] == pytest.approx(0.999**2 - 1)
    assert result["benchmark_return"] == pytest.approx(2 * 0.999 - 1)
    assert (result["break_even_bps"], result["sharpe_interval"]) == (0, None)


def test_the_edge_is_gone_at_the_break_even_cost(backtest):
    frames = {f"S{seed}": gapping(seed) for seed in range(6)}
    table = forecasts(frames, lambda frame: (frame["close"] / frame["open"] - 1).shift(-1))
    cost = backtest(frames, table, top=2)["break_even_bps"]
    at_cost = backtest(frames, table, top=2, cost_bps=cost)
    assert cost > 10
    assert at_cost["net_return"] == pytest.approx(at_cost["benchmark_return"], abs=1e-3)


def test_listings_delistings_and_halts(backtest):
    flat, falling = np.full(8, 10.0), np.array([10.0, 10, 5])
    frames = {
        "ENDS": bars(falling, falling),
        "HALTS": bars(flat, flat).drop([3, 4]),
        "LATE": bars(flat[:4], flat[:4], DAYS[4:]),
        "PLAIN": bars(flat, flat),
    }
    ranks = iter([0.03, 0.02, 0.04, 0.01])
    result = backtest(frames, forecasts(frames, lambda _: next(ranks)), top=2, cost_bps=0)
    held = {day.day: row[row > 0].round(3).to_dict() for day, row in positions(result).iterrows()}
    assert held == {
        3: {"ENDS": 0.5, "HALTS": 0.5},
        4: {"ENDS": 0.5, "HALTS": 0.5},
        5: {"HALTS": 0.5},  # ENDS is sold at its last close, and no other is bought with hindsight
        6: {"HALTS": 0.5, "PLAIN": 0.5},  # HALTS cannot be sold
        9: {"LATE": 0.5, "PLAIN": 0.5},
        10: {"HALTS": 0.5, "LATE": 0.5},
        11: {"HALTS": 0.5, "LATE": 0.5},
    }
    assert (result["gross_return"], result["delisted"], result["unfilled"]) == (pytest.approx(-0.25), 1, 1)


def test_returns_are_ranked_at_the_step_that_is_held_and_ties_share(backtest):
    frames = {"CHEAP": gapping(0), "DEAR": gapping(2), "OTHER": gapping(1)}
    soon, later = iter([0.02, 0.01, 0.0]), iter([0.0, 0.05, 0.05])
    table = pd.concat(
        [forecasts(frames, lambda _: next(soon)), forecasts(frames, lambda _: next(later)).assign(step=2)]
    )
    assert positions(backtest(frames, table, top=1, rebalance=1)).mean().to_dict() == {"CHEAP": 1}
    by_default = positions(backtest(frames, table))
    assert (by_default.mean().to_dict(), len(by_default)) == ({"DEAR": 0.5, "OTHER": 0.5}, 60)

    flat = backtest(frames, forecasts(frames, lambda _: 0.0))
    assert flat["net_return"] == flat["benchmark_return"]
    assert "all symbols had the same forecast return" in flat["warnings"][0]


def test_forecasts_that_could_peek_are_left_out(backtest):
    frames = {"A": gapping(0), "B": gapping(1)}
    table = forecasts(frames, noise()).reset_index(drop=True).assign(flags="")
    table.loc[:9, "flags"] = "seen"
    table.loc[20:24, "origin"] -= pd.Timedelta(hours=1)
    unmatched, seen = backtest(frames, table)["warnings"][:2]
    assert unmatched.startswith("5 of 242 rows are left out")
    assert seen.startswith("10 of 242 rows are left out")
    with pytest.raises(InputError, match="no forecast can be traded"):
        backtest(frames, table.assign(symbol="C"))
    with pytest.raises(InputError, match="--cost-bps"):
        backtest(frames, table, cost_bps=-1)


def test_the_command_writes_qlibs_signal_and_keeps_text_as_text(tmp_path):
    frames = {"A": gapping(0).assign(symbol="=<b>A"), "B": gapping(1).assign(symbol="B")}
    write_data(tmp_path, frames)
    table = forecasts({"=<b>A": frames["A"], "B": frames["B"]}, noise())
    table.to_csv(tmp_path / "f.csv", index=False)
    done = command("backtest", write_config(tmp_path), tmp_path / "f.csv", "--top=1", "--json")
    result = json.loads(done.stdout)

    signal = pd.read_parquet(result["signal"])
    assert (signal.index.names, list(signal.columns)) == (["datetime", "instrument"], ["score"])
    assert signal.loc[(DAYS[0], "=<b>A"), "score"] == pytest.approx(
        table["close_q50"].iloc[0] / table["last_close"].iloc[0] - 1
    )
    assert set(positions(result).columns) == {"'=<b>A", "B"}
    assert "Left out: spreads" in done.stderr
