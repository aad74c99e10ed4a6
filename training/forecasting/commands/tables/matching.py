"""Ties each forecast to the bar that it started from. One that is tied to an earlier bar has seen the future."""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import pandas as pd

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.commands.tables.checks import refuse_wrong_origins
from stagetune.training.forecasting.data.bar_times import bar_size, is_intraday, trading_days
from stagetune.training.forecasting.data.bars import Bars
from stagetune.training.forecasting.data.series import Floats, Series, places_in
from stagetune.training.forecasting.data.times import DAY, HOUR, Times
from stagetune.training.forecasting.reading.rules.trading_dates import trading_dates

_MOST_DAYS_CLOSED = 10


def matched(tables: Mapping[str, pd.DataFrame], bars: Bars) -> pd.DataFrame:
    """What `read_tables` gives, as one table that is `tied`."""
    table = pd.concat(tables.values(), join="inner", ignore_index=True)
    files = np.repeat(np.arange(len(tables)), [len(each) for each in tables.values()])
    return tied(table.assign(file=pd.Categorical.from_codes(files, pd.Index(tables))), bars)


def tied(table: pd.DataFrame, bars: Bars) -> pd.DataFrame:
    """Rows of `read_tables` that have their `file`, with each origin on its symbol's own clock.

    Refuses forecasts whose `last_close` belongs to other bars than their origins'.
    """
    written, instants = (table[name].to_numpy("datetime64[us]") for name in ("origin", "instant"))
    origins, lasts = written.copy(), table.reindex(columns=["last_close"])["last_close"].to_numpy()
    for series, own in bars.rows_of(table):
        is_zoned = ~np.isnat(instants[own])
        if clock := series.clock:
            origins[own[is_zoned]] = clock.from_utc(instants[own[is_zoned]])
        elif is_zoned.any() and "last_close" not in table and is_intraday(bar_size(series.times)):
            raise InputError(
                f"the origins have a time zone and the bars of {series.symbol} have none, so they could be hours apart",
                place=table["file"].iloc[own[is_zoned][0]],
                fix="name the bars' zone, such as data.timezone=UTC",
            )
        if (series.rows_at(origins[own]) < 0).any() and not is_intraday(bar_size(series.times)):
            origins[own] = _by_date(written[own], origins[own], lasts[own], series)
    table = table.assign(origin=origins, expected=table["expected"] + (origins - written)).drop(columns="instant")
    if "step" not in table:
        table = _before_closures(table, bars)
    if "last_close" in table:
        refuse_wrong_origins(table, bars)
    return table


def _before_closures(table: pd.DataFrame, bars: Bars) -> pd.DataFrame:
    """A month's end may be a Sunday. A signal from a day on which nothing traded belongs to the daily bar before it."""
    origins, rows = table["origin"].to_numpy("datetime64[us]", copy=True), dict(bars.rows_of(table))
    if not rows or any(bar_size(series.times) // HOUR not in (23, 24) for series in rows):
        return table
    days = dict(zip(rows, trading_days([series.instants for series in rows]), strict=True))
    dates, clocks = np.divmod(origins.view(np.int64), DAY)
    is_closed = (clocks == 0) & ~np.isin(dates, np.concatenate(list(days.values())))
    for series, own in rows.items():
        loose = own[is_closed[own] & (series.rows_at(origins[own]) < 0)]
        before = np.searchsorted(days[series], dates[loose]) - 1
        is_near = (before >= 0) & (dates[loose] - days[series][before] <= _MOST_DAYS_CLOSED)
        moves = is_near & ~np.isin(series.times[before], origins[own])
        origins[loose[moves]] = series.times[before[moves]]
    return table.assign(origin=origins)


def _by_date(written: Times, origins: Times, lasts: Floats, series: Series) -> Times:
    """The origins, of which those that are no daily bar's time may still name its day.

    They may be stamped on the evening before, as the bars were until they were read. Their closes or weekdays tell.
    """
    times, is_loose = series.times, series.rows_at(origins) < 0
    distinct, which = np.unique(written.view(np.int64), return_inverse=True)
    next_days = (-(-written.view(np.int64) // DAY) * DAY).view("M8[us]")
    if np.isclose(series.closes_at(series.rows_at(next_days)), lasts)[is_loose].mean() > 0.5:
        written = next_days
    elif is_loose.mean() > 0.25:
        with suppress(InputError):  # stamps that could mean either day stay unmatched: no setting names their zone
            if (moved := trading_dates(distinct, None, series.symbol)) is not None:
                written = moved[which].view("M8[us]")
    plain = times[times.view(np.int64) // DAY == trading_days([series.instants])[0]]  # stamped on the day they traded
    places = places_in(plain.astype("M8[D]").astype("M8[us]"), written)
    return np.where(is_loose & (places >= 0), plain[places], origins) if len(plain) else origins
