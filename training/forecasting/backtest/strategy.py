"""From forecasts to weights. Nothing here sees a price later than a forecast's origin."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from stagetune.training.forecasting.backtest.portfolio import Floats, Market


def signal_of(forecasts: pd.DataFrame, bars_held: int) -> "pd.Series[float]":
    """Each forecast's median return at the step nearest to `bars_held`, indexed as Qlib indexes its predictions.

    Returns, since a difference of prices would rank the dearest symbols first. Of two forecasts, the first counts.
    """
    rows = forecasts[forecasts["last_close"] > 0].drop_duplicates(["symbol", "origin", "step"])
    rows = rows.iloc[np.argsort((rows["step"] - bars_held).abs().to_numpy(), kind="stable")]
    rows = rows.drop_duplicates(["symbol", "origin"]).set_index(["origin", "symbol"])
    returns = (rows["close_q50"] / rows["last_close"] - 1).round(12)  # or rounding errors would break ties
    return returns.rename("score").rename_axis(["datetime", "instrument"]).sort_index()


def decisions(signal: "pd.Series[float]", market: Market, bars_held: int) -> Iterator[tuple[int, Floats]]:
    """The place in time of each decision, and every symbol's signal then: NaN where it has no forecast."""
    due = 0
    for origin, forecasts in signal.groupby(level="datetime"):
        place = int(np.searchsorted(market.times, np.datetime64(origin)))
        if due <= place < len(market.times) - 1:
            due = place + bars_held
            yield place, forecasts.droplevel("datetime").reindex(market.symbols).to_numpy(np.float64)


def top(signal: Floats, count: int) -> Floats:
    """Equal weights. Symbols that tie for the last places share them, so that no name's spelling decides."""
    ranked = -np.sort(-signal[~np.isnan(signal)])[:count]
    above, tied = signal > ranked[-1], signal == ranked[-1]
    weights: Floats = (above + tied * (len(ranked) - above.sum()) / tied.sum()) / len(ranked)
    return weights


def long_or_flat(signal: Floats) -> Floats:
    return (signal > 0).astype(np.float64)


def equal_weight(signal: Floats) -> Floats:
    return top(signal, len(signal))
