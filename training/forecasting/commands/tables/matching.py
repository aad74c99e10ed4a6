"""Ties each forecast to the bar that it started from. One that is tied to an earlier bar has seen the future."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import pandas as pd

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.commands.tables.bar_times import (
    bar_size,
    instants_of,
    is_intraday,
    places_in,
    rows_by_symbol,
    times_of,
    trading_days,
)
from stagetune.training.forecasting.commands.tables.checks import refuse_misfits
from stagetune.training.forecasting.data.bars import CachedBars
from stagetune.training.forecasting.data.series import CLOSE, Floats
from stagetune.training.forecasting.data.times import DAY, HOUR, Times
from stagetune.training.forecasting.reading.rules.trading_dates import trading_dates

_MOST_DAYS_CLOSED = 10


def matched(tables: Mapping[str, pd.DataFrame], bars: CachedBars) -> pd.DataFrame:
    """What `read_tables` gives as one table, with `file`, and with each origin on its symbol's own clock.

    Refuses forecasts whose `last_close` belongs to other bars than their origins'.
    """
    table = pd.concat(tables.values(), join="inner", ignore_index=True)
    files = np.repeat(np.arange(len(tables)), [len(each) for each in tables.values()])
    table["file"] = pd.Categorical.from_codes(files, pd.Index(tables))
    written, instants = (table[name].to_numpy("datetime64[us]") for name in ("origin", "instant"))
    origins, lasts = written.copy(), table.reindex(columns=["last_close"])["last_close"].to_numpy()
    for number, own in rows_by_symbol(table, bars):
        times = times_of(bars, number)
        is_zoned = ~np.isnat(instants[own])
        if clock := bars.clocks[number]:
            origins[own[is_zoned]] = clock.from_utc(instants[own[is_zoned]])
        elif is_zoned.any() and "last_close" not in table and is_intraday(bar_size(times)):
            raise InputError(
                f"the origins have a time zone and the bars of {bars.symbols[number]} have none, so they could be hours"
                " apart",
                place=table["file"].iloc[own[is_zoned][0]],
                fix="name the bars' zone, such as data.timezone=UTC",
            )
        if (places_in(times, origins[own]) < 0).any() and not is_intraday(bar_size(times)):
            origins[own] = _by_date(written[own], origins[own], lasts[own], bars, number)
    table = table.assign(origin=origins, expected=table["expected"] + (origins - written)).drop(columns="instant")
    if "step" not in table:
        table = _before_closures(table, bars)
    if "last_close" in table:
        refuse_misfits(table, bars)
    return table


def _before_closures(table: pd.DataFrame, bars: CachedBars) -> pd.DataFrame:
    """A month's end may be a Sunday. A signal from a day on which nothing traded belongs to the daily bar before it."""
    origins, rows = table["origin"].to_numpy("datetime64[us]", copy=True), dict(rows_by_symbol(table, bars))
    if not rows or any(bar_size(times_of(bars, number)) // HOUR not in (23, 24) for number in rows):
        return table
    days = dict(zip(rows, trading_days([instants_of(bars, number) for number in rows]), strict=True))
    dates, clocks = np.divmod(origins.view(np.int64), DAY)
    is_closed = (clocks == 0) & ~np.isin(dates, np.concatenate(list(days.values())))
    for number, own in rows.items():
        times = times_of(bars, number)
        loose = own[is_closed[own] & (places_in(times, origins[own]) < 0)]
        before = np.searchsorted(days[number], dates[loose]) - 1
        is_near = (before >= 0) & (dates[loose] - days[number][before] <= _MOST_DAYS_CLOSED)
        moves = is_near & ~np.isin(times[before], origins[own])
        origins[loose[moves]] = times[before[moves]]
    return table.assign(origin=origins)


def _by_date(written: Times, origins: Times, lasts: Floats, bars: CachedBars, number: int) -> Times:
    """The origins, of which those that are no daily bar's time may still name its day.

    They may be stamped on the evening before, as the bars were until they were read. Their closes or weekdays tell.
    """
    times, instants = times_of(bars, number), instants_of(bars, number)
    is_loose = places_in(times, origins) < 0
    distinct, which = np.unique(written.view(np.int64), return_inverse=True)
    next_days = (-(-written.view(np.int64) // DAY) * DAY).view("M8[us]")
    closes = np.append(bars.values[bars.offsets[number] : bars.offsets[number + 1], CLOSE], np.nan)
    if np.isclose(closes[places_in(times, next_days)], lasts)[is_loose].mean() > 0.5:
        written = next_days
    elif is_loose.mean() > 0.25:
        with suppress(InputError):  # stamps that could mean either day stay unmatched: no setting names their zone
            if (moved := trading_dates(distinct, None, bars.symbols[number])) is not None:
                written = moved[which].view("M8[us]")
    plain = times[times.view(np.int64) // DAY == trading_days([instants])[0]]  # stamped on the day of their trading
    places = places_in(plain.astype("M8[D]").astype("M8[us]"), written)
    return np.where(is_loose & (places >= 0), plain[places], origins) if len(plain) else origins
