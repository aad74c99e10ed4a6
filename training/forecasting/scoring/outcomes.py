"""Sets a table of forecasts beside what happened, and beside what the two baselines would have said."""

import numpy as np
import pandas as pd

from stagetune.training.engine.randomness import Ids
from stagetune.training.forecasting.data.bars import CachedBars
from stagetune.training.forecasting.data.histories import Histories
from stagetune.training.forecasting.data.series import CLOSE, Floats, Series
from stagetune.training.forecasting.data.unbroken import spliced
from stagetune.training.forecasting.model.quantiles import QUANTILES, quantile_columns
from stagetune.training.forecasting.model.targets import CLOSE_TARGET
from stagetune.training.forecasting.model.volatility import Volatility


def with_outcomes(table: pd.DataFrame, bars: CachedBars, lookback: int, volatility: Volatility | None) -> pd.DataFrame:
    """The table, which has `symbol`, `origin`, `step` and `last_close`, with these columns:

    - `timestamp`: the time of the bar `step` bars after the origin. NaT if it, or the origin, is not among the bars.
    - `outcome`: its close, on the scale of `last_close`, since prices get restated. NaN without a timestamp, and
      where there are no returns: near a close at or below zero, after a lookback without a move, or across a jump.
    - `trailing_volatility`: the root mean square of the lookback's returns, which defines the random walk.
    - `volatility_q01` and so on: the volatility model's closes.

    Both baselines see the bars with earlier jumps taken out, as the forecast does.
    """
    origins, steps = table["origin"].to_numpy("datetime64[us]"), table["step"].to_numpy(np.int64)
    arrivals = np.full(len(table), np.datetime64("NaT", "us"))
    growth, trailing = np.full((2, len(table)), np.nan)
    bands = np.full((len(QUANTILES), len(table) if volatility else 0), np.nan)
    numbers = {symbol: number for number, symbol in enumerate(bars.symbols)}

    for symbol, own in table.groupby("symbol", sort=False, observed=True).indices.items():
        if symbol not in numbers:
            continue
        span = slice(*bars.offsets[numbers[symbol] : numbers[symbol] + 2])
        jumps = bars.jumps[slice(*np.searchsorted(bars.jumps, [span.start, span.stop]))] - span.start
        times, values = np.asarray(bars.times[span]), spliced(np.asarray(bars.values[span]), jumps)
        rows = np.searchsorted(times, origins[own]).clip(max=len(times) - 1)
        arrived = (times[rows] == origins[own]) & (steps[own] > 0) & (steps[own] < len(times) - rows)
        own, rows = own[arrived], rows[arrived]
        arrivals[own] = times[rows + steps[own]]

        closes = values[:, CLOSE]
        trailing[own] = _trailing_volatility(closes, rows, lookback)
        scorable = (trailing[own] > 0) & (closes[rows + steps[own]] > 0)
        scorable &= np.searchsorted(jumps, rows, "right") == np.searchsorted(jumps, rows + steps[own], "right")
        own, rows = own[scorable], rows[scorable]
        growth[own] = closes[rows + steps[own]] / closes[rows]
        if volatility and len(own):
            distinct, which = np.unique(rows, return_inverse=True)
            known = Histories.within(Series(symbol, times, values), distinct, steps[own].max())
            quantiles = volatility.forecast(known).quantiles[CLOSE_TARGET]
            bands[:, own] = quantiles[:, which, steps[own] - 1] / closes[rows]

    last = table["last_close"].to_numpy(np.float64)
    table = table.assign(timestamp=arrivals, outcome=last * growth, trailing_volatility=trailing)
    return table.assign(**dict(zip(quantile_columns("volatility"), bands * last, strict=True))) if volatility else table


def _trailing_volatility(closes: Floats, rows: Ids, lookback: int) -> Floats:
    """NaN where the lookback has a close at or below zero."""
    returns = pd.Series(np.where(closes > 0, closes, np.nan))
    squares = (returns / returns.shift() - 1).iloc[1:] ** 2
    window = {"window": lookback - 1, "min_periods": 1}
    means = squares.rolling(**window).mean().where(squares.isna().rolling(**window).sum() == 0)
    trailing: Floats = np.sqrt(np.concatenate([[np.nan], means])[rows])
    return trailing
