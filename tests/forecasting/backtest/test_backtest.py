import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stagetune
from stagetune import InputError
from tests.forecasting.backtest.support import DAYS, bars, forecasts, gapping, holdings, noise, signals, trade
from tests.forecasting.made_up import write_config, write_data
from tests.support.commands import command
from tests.support.facts import tells


@pytest.fixture
def backtest(tmp_path, without_plots):
    def run(frames, table, **options):
        write_data(tmp_path, frames)
        return stagetune.backtest(write_config(tmp_path), table, **options)

    return run


def positions(result):
    table = pd.read_csv(result["positions"], parse_dates=["timestamp"])
    return table.pivot_table("weight", "timestamp", "symbol", fill_value=0.0)


@pytest.mark.parametrize(
    ("bottom", "cost_bps", "tolerance"), [(0, 0, 1e-9), (0, 10, 2e-5), (2, 0, 1e-9), (2, 10, 2e-4)]
)
def test_it_agrees_with_bt(backtest, bottom, cost_bps, tolerance):
    """bt takes a trade's cost out of that trade, and we out of all holdings, so with costs they differ a little."""
    import bt

    frames = {f"S{seed}": gapping(seed) for seed in range(8)}
    table = signals(frames, noise())
    result = backtest(frames, table, top=3, bottom=bottom, rebalance=5, cost_bps=cost_bps, borrow_bps=0)
    ranks = table.pivot_table("signal", "origin", "symbol").rank(axis=1).iloc[:-1:5].set_axis(DAYS[1::5])
    weights = (ranks > 5) / 3 - (ranks <= bottom) / 2
    assert positions(result).to_numpy() == pytest.approx(weights.to_numpy())

    # bt has one price a row, so each bar becomes two rows: its open, where it trades, and its close.
    opens, closes = (
        pd.DataFrame({s: f[name].to_numpy() for s, f in frames.items()}, DAYS) for name in ("open", "close")
    )
    closes.index += pd.Timedelta(hours=6)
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
    assert tells(knows_day["verdict"][0], "better", "equal weight")
    assert ["too good to be true" in " ".join(each["warnings"]) for each in (knows_gap, knows_day)] == [False, True]


def test_a_single_jump_that_was_foreseen_earns_exactly_nothing(backtest):
    prices = np.array([10.0, 10, 10, 13, 13, 13])
    frames = {"A": bars(prices, prices)}
    result = backtest(frames, forecasts(frames, lambda f: f["open"].shift(-1) / f["close"] - 1), cost_bps=10)
    assert (result["top"], result["gross_return"], result["turnover"]) == (None, 0, 2)
    assert result["net_return"] == pytest.approx(0.999**2 - 1)
    assert result["benchmark_return"] == pytest.approx(1.3 * 0.999 - 1)
    assert (result["break_even_bps"], result["sharpe_interval"]) == (0, None)


def test_the_edge_is_gone_at_the_break_even_cost(backtest):
    frames = {f"S{seed}": gapping(seed) for seed in range(6)}
    table = forecasts(frames, lambda frame: (frame["close"] / frame["open"] - 1).shift(-1))
    cost = backtest(frames, table, top=2)["break_even_bps"]
    at_cost = backtest(frames, table, top=2, cost_bps=cost)
    assert cost > 10
    assert at_cost["net_return"] == pytest.approx(at_cost["benchmark_return"], abs=1e-3)


def test_listings_delistings_and_halts(backtest):
    flat, falling = np.full(8, 10.0), np.array([10.0, 10, 8])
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
        9: {"HALTS": 0.5, "LATE": 0.5},  # its last forecast was for this bar
        10: {"HALTS": 0.5, "LATE": 0.5},
        11: {"HALTS": 0.5, "LATE": 0.5},
    }
    assert (result["gross_return"], result["delisted"], result["unfilled"]) == (pytest.approx(-0.1), 1, 1)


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
    table.loc[20:24, "origin"] += pd.Timedelta(hours=1)
    unmatched, seen = backtest(frames, table)["warnings"][:2]
    assert tells(unmatched, 5, 242, "left out")
    assert tells(seen, 10, 242, "left out")
    with pytest.raises(InputError, match="no forecast can be traded"):
        backtest(frames, table.assign(symbol="C"))
    with pytest.raises(InputError, match=r"no forecast can be traded.*237 of 242 rows.*had already seen"):
        backtest(frames, table.assign(flags=np.where(table["origin"].dt.hour == 0, "stale seen", "")))
    with pytest.raises(InputError, match=r"every forecast is flagged `seen`.*published"):
        backtest(frames, table.assign(flags="seen"))


@pytest.mark.parametrize(
    "given",
    [{"cost_bps": -1}, {"borrow_bps": np.nan}, {"top": 0}, {"bottom": -1}, {"bottom": 2}, {"rebalance": 10**20}],
)
def test_options_that_cannot_work_are_named(backtest, given):
    frames = {"A": gapping(0), "B": gapping(1)}
    with pytest.raises(InputError, match=f"--{next(iter(given)).replace('_', '-')}"):
        backtest(frames, signals(frames, noise()), **given)


def test_a_table_of_signals_is_traded_at_each_of_its_origins():
    frames = {f"S{seed}": gapping(seed) for seed in range(4)}
    table = signals(frames, noise())
    month_ends = DAYS.to_series().groupby(DAYS.month).max()
    table["signal"] = table["signal"].where(table["origin"].isin(month_ends))
    test = trade(frames, table)
    best = table.dropna().sort_values("signal").groupby("origin")["symbol"].last()[:-1]
    assert holdings(test) == {origin + pd.offsets.BDay(): {symbol: 1} for origin, symbol in best.items()}


def test_a_signal_outranks_the_median_unless_it_is_blank():
    frames = {"A": gapping(0), "B": gapping(1)}
    medians = iter([0.01, 0.0])
    table = forecasts(frames, lambda _: next(medians))
    for signal, held in ((1.0 * (table["symbol"] == "B"), "B"), (np.nan, "A")):
        assert set(trade(frames, table.assign(signal=signal)).positions()["symbol"]) == {held}


def test_borrowing_is_paid_on_what_is_short_for_every_calendar_day():
    flat = np.full(len(DAYS), 10.0)
    frames = {"A": bars(flat, flat), "B": bars(flat, flat)}
    table = signals(frames, {"A": 1, "B": 0})
    years = (DAYS[-1] - DAYS[1]).days / 365.25
    for top, bottom in ((1, 1), (0, 1), (1, 0)):
        result = trade(frames, table, top=top, bottom=bottom, cost_bps=0, borrow_bps=400).ours
        assert (result.gross_return, result.net_return) == pytest.approx((0, np.exp(-0.04 * years * bottom) - 1))


def test_a_short_that_loses_everything_stops():
    flat, squeezed = np.full(12, 10.0), np.array([10.0, 10, 13, 17, 22, 17, 13, 10, 8, 6, 5, 4])
    frames = {"A": bars(flat, flat), "B": bars(squeezed, squeezed)}
    test = trade(frames, signals(frames, {"A": 1, "B": 0}), bottom=1, rebalance=20)
    assert (test.ours.net_return, test.ours.sharpe, test.chance_of_edge) == (pytest.approx(-1.2), None, 0)


def test_one_symbol_is_long_or_short_by_its_sign():
    frames = {"A": gapping(0)}
    table = signals(frames, noise())
    assert list(trade(frames, table, bottom=1).positions()["weight"]) == list(np.sign(table["signal"][:-1]))


def test_other_data_settings_keep_their_own_files(tmp_path, without_plots):
    frames = {"A": gapping(0), "B": gapping(1)}
    write_data(tmp_path, {s: f.assign(adj_close=f["close"] * np.linspace(0.9, 1, len(f))) for s, f in frames.items()})
    table, config = forecasts(frames, noise()), write_config(tmp_path)
    results = [stagetune.backtest(config, table, {"data.adjust": adjust}) for adjust in (True, False)]
    assert results[0]["net_return"] > results[1]["net_return"]
    for result in results:
        assert pd.read_csv(result["equity"])["net_return"].iloc[-1] == pytest.approx(result["net_return"])


@pytest.mark.charts
def test_the_report_says_where_the_return_came_from(tmp_path):
    frames = {f"S{seed}": gapping(seed) for seed in range(10)}
    table = signals(frames, noise())
    write_data(tmp_path, frames)
    result = stagetune.backtest(write_config(tmp_path), table, top=2, bottom=2)
    curve = 1 + pd.read_csv(result["equity"], index_col=0, parse_dates=True)["net_return"]
    ends = curve.resample("ME").last()
    assert list(result["monthly_returns"]) == list(ends.index.strftime("%Y-%m"))
    assert list(result["monthly_returns"].values()) == pytest.approx(list(ends / ends.shift(fill_value=1) - 1))

    path = pd.DataFrame({s: [*f["open"][1:], f["close"].iloc[-1]] for s, f in frames.items()}).pct_change()[1:]
    groups = (table.pivot_table("signal", "origin", "symbol").rank(axis=1)[:-1].to_numpy() - 1) // 2
    assert result["quantile_returns"] == pytest.approx([path.to_numpy()[groups == each].mean() for each in range(5)])

    page = (report := Path(result["report"])).read_text()
    trough = (curve / curve.cummax()).idxmin()
    assert re.search(rf">{result['max_drawdown']:.1%}</td>\s*<td[^>]*>{trough:%Y-%m-%d}<", page)
    for words in ("rolling Sharpe", "Monthly returns", "by quantile", "a DataFrame, by its signal", "data.jumps"):
        assert words in page
    links = [str(report.with_name(name)) for name in re.findall(r'href="(\w+\.\w+)"', page)]
    assert links == [result[key] for key in ("positions", "equity", "signal")]
    assert tells(result["verdict"][2], "costs", "cannot be told apart", "cash")


def test_the_command_writes_qlibs_signal_and_keeps_text_as_text(tmp_path):
    frames = {"A": gapping(0).assign(symbol="=<b>A"), "B": gapping(1).assign(symbol="B")}
    write_data(tmp_path, frames)
    table = forecasts({"=<b>A": frames["A"], "B": frames["B"]}, noise())
    table.to_csv(tmp_path / "f.csv", index=False)
    done = command("backtest", write_config(tmp_path), tmp_path / "f.csv", "--top=1", "--bottom=1", "--json")
    result = json.loads(done.stdout)

    signal = pd.read_parquet(result["signal"])
    assert (signal.index.names, list(signal.columns)) == (["datetime", "instrument"], ["score"])
    assert signal.loc[(DAYS[0], "=<b>A"), "score"] == pytest.approx(
        table["close_q50"].iloc[0] / table["last_close"].iloc[0] - 1
    )
    assert set(positions(result).columns) == {"'=<b>A", "B"}
    assert "<b>" not in Path(result["report"]).read_text()
    assert "top 1 and bottom 1 short" in done.stderr
    assert "Left out: spreads" in done.stderr
