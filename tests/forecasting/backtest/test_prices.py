"""Prices that nobody could trade at."""

import numpy as np
import pandas as pd
import pytest

from stagetune import InputError
from tests.forecasting.backtest.support import DAYS, PRICES, bars, gapping, holdings, signals, trade

CLEAN = {symbol: gapping(seed, 0.003, 0.005, DAYS[:40]) for seed, symbol in enumerate("ABC")}
RANKS = {"A": 2, "B": 1, "C": 0}


def changed(symbol, rows, columns, values):
    frame = CLEAN[symbol].copy()
    frame.loc[rows, columns] = values(frame.loc[rows, columns]) if callable(values) else values
    return CLEAN | {symbol: frame}


def flat_from(first, moves, volume):
    """A's bars with a flat one for each move, and going on from there."""
    frame, last = CLEAN["A"].copy(), first + len(moves) - 1
    prices = frame["close"][first - 1] * np.cumprod(moves)
    frame.loc[last + 1 :, PRICES] *= prices[-1] / frame["close"][last]
    frame.loc[first:last, PRICES], frame.loc[first:last, "volume"] = prices.repeat(4).reshape(-1, 4), volume
    return CLEAN | {"A": frame}


def switching(at, before, after):
    return signals(CLEAN, dict.fromkeys(CLEAN, 0)).assign(
        signal=lambda table: 1 * (table["symbol"] == np.where(table["origin"] < DAYS[at], before, after))
    )


def test_every_jump_that_is_held_through_is_listed_and_no_other():
    frames = {symbol: frame.copy() for symbol, frame in CLEAN.items()}
    for symbol, row, factor in (("A", 3, 5), ("A", 20, 0.5), ("C", 30, 4)):
        frames[symbol].loc[row:, PRICES] *= factor
    frames["UNFORECAST"] = frames["A"]
    table = signals({symbol: frames[symbol][10:] for symbol in CLEAN}, RANKS)
    with pytest.raises(InputError) as refusal:
        trade(frames, table)
    assert [line.split(":")[0].strip() for line in refusal.value.cause.splitlines()[1:]] == [
        "A on 2023-01-30",
        "C on 2023-02-13",
    ]
    clean = trade(CLEAN, table).ours.net_return
    assert trade(frames, table, "data.jumps=splits").ours.net_return == pytest.approx(clean)
    assert trade(frames, table, "data.jumps=real").ours.net_return == pytest.approx((1 + clean) / 2 - 1)


@pytest.mark.parametrize(
    ("columns", "values"),
    [
        (["close"], lambda prices: prices * 100),
        (["close"], lambda prices: prices * 0.8),
        (["close", "low"], 0.0),
        (["open", "low"], 0.0),
        (PRICES, lambda prices: prices / 100),
        (PRICES, -999.0),
    ],
)
def test_a_holding_is_never_valued_at_a_bad_print(columns, values):
    table = signals(CLEAN, RANKS)
    clean, dirty = trade(CLEAN, table), trade(changed("A", [20], columns, values), table)
    assert dirty.ours.net_return == pytest.approx(clean.ours.net_return)
    for curve in ("net", "benchmark_net"):
        assert getattr(dirty, curve) == pytest.approx(getattr(clean, curve), abs=0.03)


def test_a_stray_last_close_is_not_the_result():
    table = signals(CLEAN, RANKS)
    dirty = trade(changed("A", [39], ["close", "high"], lambda prices: prices * 100), table)
    assert dirty.ours.gross_return == pytest.approx(CLEAN["A"]["open"][39] / CLEAN["A"]["open"][1] - 1)


@pytest.mark.parametrize("written", ["flat", "flat, in files without volume", "the last row again"])
def test_a_halt_is_the_same_however_it_is_written(written):
    frames, table = flat_from(10, [1] * 6, 0), switching(9, "B", "A")
    if written == "the last row again":
        frames["A"].loc[10:15, [*PRICES, "volume"]] = frames["A"].loc[9, [*PRICES, "volume"]].to_numpy()
    elif written != "flat":
        frames = {symbol: frame.drop(columns="volume") for symbol, frame in frames.items()}
    test = trade(frames, table)
    assert next(time for time, held in holdings(test).items() if "A" in held) == DAYS[16]
    assert test.net == pytest.approx(trade(frames | {"A": frames["A"].drop(range(10, 16))}, table).net)


def test_a_locked_bar_stops_one_side_only():
    falling = flat_from(10, [0.9] * 3, [12, 13, 14])
    selling = holdings(trade(falling, switching(9, "A", "B"), rebalance=9))
    assert (selling[DAYS[10]], selling[DAYS[13]]) == ({"A": 1}, {"B": 1})  # and B waits for the cash
    assert holdings(trade(falling, switching(9, "B", "A"), rebalance=9))[DAYS[10]] == {"A": 1}
    short = switching(9, "B", "A").assign(signal=lambda table: -table["signal"])
    assert min(t for t, held in holdings(trade(falling, short, top=0, bottom=1)).items() if "A" in held) == DAYS[13]


@pytest.mark.parametrize("opening", [10, 21])
def test_a_limit_holds_for_the_rest_of_the_day(opening):
    times = pd.DatetimeIndex(
        [day + pd.Timedelta(hours=hour) for day in DAYS[:8] for hour in range(opening, opening + 5)]
    )
    frames = {s: f.assign(timestamp=times) for s, f in flat_from(11, [1.1, 1, 1, 1], [5, 6, 7, 8]).items()}
    table = signals(frames, lambda frame: (frame is frames["A"]) * np.where(frame.index >= 11, 1, -1))
    assert min(time for time, held in holdings(trade(frames, table)).items() if "A" in held) == times[15]


def test_single_trades_in_a_thin_market_are_no_limit():
    frames = {symbol: gapping(seed, 0.02, 0.001) for seed, symbol in enumerate("AB")}
    frames["A"].loc[::3, PRICES] = frames["A"]["close"][::3].to_numpy().repeat(4).reshape(-1, 4)
    locks = trade(frames, signals(frames, RANKS)).market.locks
    assert np.count_nonzero(locks) <= 3 < 10 < np.count_nonzero(frames["A"]["close"].pct_change()[::3].abs() > 0.02)


def test_closes_alone_can_be_traded():
    closes = {symbol: gapping(seed, 0.03)["close"] for seed, symbol in enumerate("AB")}
    frames = {symbol: bars(own, own).drop(columns="volume") for symbol, own in closes.items()}
    test = trade(frames, signals(frames, RANKS))
    assert test.ours.gross_return == pytest.approx(closes["A"].iloc[-1] / closes["A"][1] - 1)


def test_a_night_below_zero_counts():
    frames = changed("C", [20], ["close", "low"], -100.0)
    frames["C"].loc[21, ["open", "low"]] = -50.0
    test = trade(frames, signals(frames, RANKS))
    assert test.theirs.max_drawdown > 1 / 3
    assert test.theirs.net_return < -0.25  # it was sold at the next open
