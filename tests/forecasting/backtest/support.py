"""Made-up markets and signals, and a back-test without its report."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from stagetune.training.forecasting.commands.backtest.backtest import Backtest
from stagetune.training.forecasting.commands.backtest.strategy import Options
from stagetune.training.forecasting.commands.current import current_bars
from stagetune.training.forecasting.commands.tables.matching import matched
from stagetune.training.forecasting.commands.tables.reading import read_tables
from stagetune.training.recipes import load_plan
from tests.forecasting.made_up import write_config, write_data

DAYS = pd.bdate_range("2023-01-02", periods=121)
PRICES = ["open", "high", "low", "close"]


def bars(opens, closes, days=DAYS):
    table = {"timestamp": days[: len(opens)], "open": opens, "close": closes, "volume": 1000 + np.arange(len(opens))}
    return pd.DataFrame(table).assign(high=np.maximum(opens, closes), low=np.minimum(opens, closes))


def gapping(seed, gap=0.02, day=0.01, days=DAYS):
    """Prices that move overnight and by day."""
    moves = np.random.default_rng(seed).normal(0, [gap, day], (len(days), 2))
    return bars(*(10 ** (seed % 3) * 20 * np.exp(moves.cumsum()).reshape(-1, 2).T), days)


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


def signals(frames, signal):
    """`signal` is a function of a frame, or a number for each symbol."""
    return pd.concat(
        pd.DataFrame({"symbol": s, "origin": f["timestamp"], "signal": signal(f) if callable(signal) else signal[s]})
        for s, f in frames.items()
    )


def options(top=1, bottom=0, rebalance=None, cost_bps=10, borrow_bps=50):
    return Options(top, bottom, rebalance, cost_bps, borrow_bps)


def trade(frames, table, *overrides, **given):
    with tempfile.TemporaryDirectory() as folder:
        write_data(Path(folder), frames)
        plan = load_plan(write_config(Path(folder)), overrides)
        with current_bars(plan) as read:
            return Backtest(matched(read_tables([table], plan.config.data, signals=True), read), read, options(**given))


def holdings(test):
    """The weights after each trade, by its time."""
    rows = test.positions().groupby("timestamp")
    return {time: dict(zip(own["symbol"], own["weight"].round(3), strict=True)) for time, own in rows}
