"""Forecasts that earlier releases recorded, read by today's rules."""

import numpy as np
import pandas as pd

from stagetune.training.forecasting.commands.ledger.recording import PAIR, standing
from stagetune.training.forecasting.commands.tables.bar_times import places_in, rows_by_symbol, times_of
from stagetune.training.forecasting.config import forecast_config
from stagetune.training.forecasting.data.bars import CachedBars
from stagetune.training.forecasting.data.series import CLOSE
from stagetune.training.pipeline.plan import Plan
from stagetune.training.registry.registry import Registry
from stagetune.training.store.migration import cutoff_of

_DAY, _SHORTEST_DAY = np.timedelta64(24, "h"), np.timedelta64(23, "h")


def on_trading_dates(table: pd.DataFrame, bars: CachedBars) -> pd.DataFrame:
    """Moves origins that are stamped on the evening before a daily bar's date, as those bars once were."""
    origins = table["origin"].to_numpy("datetime64[us]")
    dates = table["origin"].add(pd.Timedelta(hours=12)).dt.floor("D").to_numpy("datetime64[us]")
    if not (dates > origins).any():
        return table
    first_steps = table.groupby(PAIR)["timestamp"].transform("min").to_numpy("datetime64[us]")
    may_move, moves = (dates > origins) & (first_steps - origins >= _SHORTEST_DAY), np.zeros(len(table), bool)
    lasts = table["last_close"].to_numpy()
    for number, own in rows_by_symbol(table, bars):
        times = times_of(bars, number)
        own = own[may_move[own]]
        # Stamps at the close, in files that have since lost their times, belong to the date that they have.
        closes = np.append(bars.values[bars.offsets[number] : bars.offsets[number + 1], CLOSE], np.nan)
        before, after = (
            np.isclose(closes[places_in(times, days)], lasts[own]) for days in (dates[own] - _DAY, dates[own])
        )
        moves[own] = (times == times.astype("datetime64[D]")).all() and after.sum() >= before.sum()
    shift = np.where(moves, dates - origins, np.timedelta64(0, "us"))
    return standing(table.assign(origin=origins + shift, timestamp=table["timestamp"] + shift))


def with_cutoffs(table: pd.DataFrame, plan: Plan) -> pd.DataFrame:
    """Sets `seen` before a published model's cutoff. It goes by a version's settings, which outlive its files."""
    versions = Registry(plan.store.storage, plan.config.name).state().versions
    predictor, seen = forecast_config(plan.config).predictor, table["seen"].copy()
    is_old = table.groupby("entry")["basis"].transform("count") == 0
    for number in table.loc[is_old, "version"].unique():
        if number in versions and (cutoff := cutoff_of(versions[number].config)):
            if predictor.cutoff and predictor.init == versions[number].config["predictor"]["init"]:
                cutoff = predictor.cutoff
            seen |= is_old & (table["version"] == number) & (table["origin"].dt.normalize() <= pd.Timestamp(cutoff))
    return table.assign(seen=seen)
