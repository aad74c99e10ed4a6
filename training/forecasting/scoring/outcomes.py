"""Sets a table of forecasts beside what happened, and beside what the baselines would have said."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from stagetune.training.forecasting.data.bars import Bars
from stagetune.training.forecasting.data.histories import Histories, Stack
from stagetune.training.forecasting.data.series import Floats, Rows, Series
from stagetune.training.forecasting.model.forecast import Forecaster, Naive
from stagetune.training.forecasting.model.quantiles import QUANTILES
from stagetune.training.forecasting.model.targets import CLOSE_TARGET, TARGETS, Target, trailing_volatility


def targets_in(table: pd.DataFrame) -> list[Target]:
    """The close, which every table has, and the others of which it has a median."""
    return [target for target in TARGETS.values() if target is CLOSE_TARGET or f"{target.name}_q50" in table]


def column_of(target: Target, name: str) -> str:
    """Such as `range_outcome`. The close's have no prefix."""
    if target is CLOSE_TARGET:
        return "last_close" if name == "reference" else name
    return f"{target.name}_{name}"


def quantile_columns_of(target: Target, contender: str = "model") -> dict[int, str]:
    """By level: `range_q05` is the model's, and `range_baseline_q05` another contender's."""
    prefix = target.name if contender == "model" else column_of(target, contender)
    return {level: f"{prefix}_q{level:02}" for level in target.levels}


def statistical_name(target: Target) -> str:
    """What its statistical model is called among the contenders."""
    return "volatility" if target is CLOSE_TARGET else "statistical"


def with_outcomes(table: pd.DataFrame, bars: Bars, lookback: int) -> pd.DataFrame:
    """The table, which has `symbol`, `origin`, `step` and `last_close`, with these columns:

    - `timestamp`: the time of the bar `step` bars after the origin. NaT if it, or the origin, is not among the bars.
    - `trailing_volatility`: the root mean square of the lookback's returns.
    - each target's `outcome`, which is its value at that bar, and its `reference`. NaN without a timestamp, and where
      there are no returns: near a close at or below zero, after a lookback without a move, or across a jump.
    """
    steps, targets = table["step"].to_numpy(np.int64), targets_in(table)
    times, trailing = np.full(len(table), np.datetime64("NaT", "us")), np.full(len(table), np.nan)
    outcomes, references = np.full((2, len(targets), len(table)), np.nan)
    for series, own, origins in _as_known(table, bars):
        whole = bars[series.symbol]
        has_come = (steps[own] > 0) & (steps[own] < len(whole) - origins)
        own, origins = own[has_come], origins[has_come]
        ends = origins + steps[own]
        times[own], trailing[own] = whole.times[ends], trailing_volatility(series, origins, lookback)

        has_return = (trailing[own] > 0) & (series.closes_at(ends) > 0)
        own, origins, ends = own[has_return], origins[has_return], ends[has_return]
        for stack in Stack.of([(series, origins, own)] if len(own) else [], lookback):
            for place, target in enumerate(targets):
                outcomes[place, own] = target.values(series)[ends]
                references[place, own] = target.reference(stack, lookback)

    columns = {"timestamp": times, "trailing_volatility": trailing}
    for target, outcome, reference in zip(targets, outcomes, references, strict=True):
        if target is CLOSE_TARGET:
            columns["outcome"] = _restated(outcome, reference, table["last_close"].to_numpy(np.float64))
        else:
            columns |= {column_of(target, "outcome"): outcome, column_of(target, "reference"): reference}
    return table.assign(**columns)


def with_baselines(table: pd.DataFrame, bars: Bars, lookback: int, *statistical: Forecaster) -> pd.DataFrame:
    """A table from `with_outcomes`, with the quantiles of the naive `baseline` and of these statistical models."""
    steps, lasts = table["step"].to_numpy(np.int64), table["last_close"].to_numpy(np.float64)
    has_outcome, targets = table["outcome"].notna().to_numpy(), targets_in(table)
    naive = Naive(lookback, tuple(targets))
    columns: dict[str, Floats] = {}
    for series, own, origins in _as_known(table, bars):
        own, origins = own[has_outcome[own]], origins[has_outcome[own]]
        if not len(own):
            continue
        distinct, which = np.unique(origins, return_inverse=True)
        histories = Histories.within(series, distinct, steps[own].max())
        for forecaster in (naive, *statistical):
            made = forecaster.forecast(histories).quantiles
            for target in filter(made.__contains__, targets):
                quantiles = made[target][:, which, steps[own] - 1]
                if target is CLOSE_TARGET:
                    quantiles = _restated(quantiles, series.close[origins], lasts[own])
                contender = "baseline" if forecaster is naive else statistical_name(target)
                for level, name in quantile_columns_of(target, contender).items():
                    if name not in columns:
                        columns[name] = np.full(len(table), np.nan)
                    columns[name][own] = quantiles[QUANTILES.index(level)]
    return pd.concat([table, pd.DataFrame(columns, table.index, copy=False)], axis=1)


def _as_known(table: pd.DataFrame, bars: Bars) -> Iterator[tuple[Series, Rows, Rows]]:
    """The bars as the forecasts saw them, with earlier jumps taken out, and on to the next jump.

    With each series come the places of its rows in the table, and the rows of their origins in the series.
    """
    times = table["origin"].to_numpy("datetime64[us]")
    for series, own in bars.rows_of(table):
        origins = series.rows_at(times[own])
        own, origins = own[origins >= 0], origins[origins >= 0]
        ends = np.append(series.breaks.jumps, len(series))
        end_of = ends[np.searchsorted(ends, origins, "right")]
        for end in np.unique(end_of):
            yield series.spliced(end), own[end_of == end], origins[end_of == end]


def _restated(prices: Floats, closes: Floats, last_closes: Floats) -> Floats:
    """On the scale of the forecasts' last closes, since splits and dividends change that of the bars."""
    restated: Floats = prices / closes * last_closes
    return restated
