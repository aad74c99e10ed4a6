"""Forecast tables out of the ledger. What earlier releases recorded gets today's shape here, and nowhere else.

One forecast stands for each symbol and origin: the first of the highest `revision`.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from stagetune.training.forecasting.commands.ledger.snapshots import SAME, SNAPSHOT
from stagetune.training.forecasting.commands.tables import PAIR, SEEN
from stagetune.training.forecasting.commands.tables.spill import Spill
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.forecasting.data.bars import Bars
from stagetune.training.forecasting.data.series import COLUMNS
from stagetune.training.registry.registry import Registry
from stagetune.training.store.ledger import Entry, Ledger
from stagetune.training.store.migration import cutoff_of

BOOKKEEPING = [SNAPSHOT, "revision", "entry", "seen", "provisional"]
"""The columns that a recorded table has and a forecast file has not.

A `provisional` forecast is not known to be the served one, so it gives way to any that is.
"""

_UNSCORED = (*COLUMNS, "volatility")
_UNCHECKED = -1  # the revision of what `predict --record` kept before it took only the served forecast
_DAY, _SHORTEST_DAY = np.timedelta64(24, "h"), np.timedelta64(23, "h")


class LedgerRows:
    """The entries as of now, and their rows, ready to be scored. A row's `entry` is its place among them."""

    def __init__(self, config: ForecastConfig, ledger: Ledger) -> None:
        self.config, self._ledger, self.entries = config, ledger, ledger.entries()
        self.damaged: set[int] = set()

    def pieces(self, places: Iterable[int], bars: Bars) -> Iterator[pd.DataFrame]:
        """The rows that stand among those of these entries, in order of symbol."""
        spill = Spill(PAIR)
        for place in places:
            if (part := _part(self._ledger, self.entries[place], place)) is None:
                self.damaged.add(place)
            else:
                spill.add(part.select([name for name in part.column_names if name not in _UNSCORED]))
        return (self._ready(piece, bars) for piece in spill)

    def of(self, place: int, bars: Bars) -> pd.DataFrame:
        part = _part(self._ledger, self.entries[place], place)
        return self._ready(part.to_pandas(), bars) if part else pd.DataFrame()

    def origins(self, place: int) -> pd.Series:
        part = _part(self._ledger, self.entries[place], place)
        return part["origin"].unique().to_pandas() if part else pd.Series()

    def _ready(self, rows: pd.DataFrame, bars: Bars) -> pd.DataFrame:
        table = _on_trading_dates(standing(_flagged(rows)).drop(columns="scheduled"), bars)
        table = table.assign(version=np.array([entry.version for entry in self.entries])[table["entry"]])
        return _with_cutoffs(table, self.config, self._ledger)


def recorded(ledger: Ledger, entries: Sequence[Entry]) -> pd.DataFrame:
    """The rows that stand."""
    return standing(all_rows(ledger, entries)).drop(columns="scheduled")


def standing(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows[rows["revision"] == rows.groupby(PAIR)["revision"].transform("max")]
    return rows[rows["entry"] == rows.groupby(PAIR)["entry"].transform("min")]


def all_rows(ledger: Ledger, entries: Sequence[Entry], symbols: Sequence[Collection[str]] = ()) -> pd.DataFrame:
    """Also those that do not stand. `entry` is each one's place among these, and `seen` is as `read_tables` has it.

    `symbols` are the only ones wanted of each entry.
    """
    parts = [_part(ledger, entry, place, symbols[place] if symbols else None) for place, entry in enumerate(entries)]
    if not any(parts):
        kinds = {"origin": "datetime64[us]", "last_close": float, "revision": int, "entry": int}
        empty = pd.DataFrame(columns=[*PAIR, "step", "timestamp", "last_close", "scheduled", *BOOKKEEPING])
        return empty.astype(kinds | {"scheduled": bool, "provisional": bool})
    return _flagged(pa.concat_tables(filter(None, parts), promote_options="permissive").to_pandas())


def all_rows_for(ledger: Ledger, entries: Sequence[Entry], pairs: pd.DataFrame) -> pd.DataFrame:
    """Those of these symbols and origins. Entries of other periods are not read."""
    pairs = pairs[PAIR].sort_values("origin")
    origins, symbols = pairs["origin"].to_numpy("datetime64[us]"), pairs["symbol"].to_numpy()

    def wanted_of(entry: Entry) -> set[str]:
        first, last = np.datetime64(entry.first), np.datetime64(entry.last)
        return set(symbols[origins.searchsorted(first) : origins.searchsorted(last, "right")])

    chosen = [(entry, wanted) for entry in entries if (wanted := wanted_of(entry))]
    table = all_rows(ledger, [entry for entry, _ in chosen], [wanted for _, wanted in chosen])
    return table[is_among(table, pairs)]


class RecordedSnapshots:
    """For forecasts read from files, with origins in this period: those that were also recorded get their snapshots."""

    def __init__(self, ledger: Ledger, first: datetime, last: datetime) -> None:
        self._spill = Spill(["symbol"])
        for entry in ledger.entries():
            if entry.last >= first and entry.first <= last and (part := _part(ledger, entry, 0)):
                self._spill.add(part.select([*PAIR, "last_close", SNAPSHOT]).drop_null())

    def added_to(self, table: pd.DataFrame) -> pd.DataFrame:
        if (rows := self._spill.between((table["symbol"].min(),), (f"{table['symbol'].max()}\0",))).empty:
            return table
        both = table.loc[table["step"] == 1, [*PAIR, "last_close"]].reset_index().merge(rows, on=PAIR)
        both = both[np.isclose(both["last_close_x"], both["last_close_y"], rtol=SAME, atol=0)]
        return table.assign(**{SNAPSHOT: both.groupby("index")[SNAPSHOT].last()}) if len(both) else table


def _part(ledger: Ledger, entry: Entry, place: int, symbols: Collection[str] | None = None) -> pa.Table | None:
    """None if it is damaged."""
    if (content := ledger.table(entry)) is None:
        return None
    filters = None if symbols is None else [("symbol", "in", symbols)]
    part = pq.read_table(pa.BufferReader(content), use_threads=False, filters=filters)
    added = {"entry": place, "scheduled": entry.scheduled}
    defaults = {"revision": 0 if entry.scheduled else _UNCHECKED, SNAPSHOT: pa.scalar(None, pa.binary())}
    for name, value in (defaults | added).items():
        part = part if name in part.column_names else part.append_column(name, pa.repeat(value, len(part)))
    return part


def _flagged(table: pd.DataFrame) -> pd.DataFrame:
    return table.assign(seen=table["flags"].str.contains(SEEN), provisional=table["revision"] == _UNCHECKED)


def is_among(table: pd.DataFrame, others: pd.DataFrame) -> "pd.Series[bool]":
    """For each row, whether the other table has its symbol and origin."""
    return pd.Series(pd.MultiIndex.from_frame(table[PAIR]).isin(pd.MultiIndex.from_frame(others[PAIR])), table.index)


def _on_trading_dates(table: pd.DataFrame, bars: Bars) -> pd.DataFrame:
    """Moves origins that are stamped on the evening before a daily bar's date, as those bars once were."""
    origins = table["origin"].to_numpy("datetime64[us]")
    dates = table["origin"].add(pd.Timedelta(hours=12)).dt.floor("D").to_numpy("datetime64[us]")
    if not (dates > origins).any():
        return table
    first_steps = table.groupby(PAIR)["timestamp"].transform("min").to_numpy("datetime64[us]")
    may_move, moves = (dates > origins) & (first_steps - origins >= _SHORTEST_DAY), np.zeros(len(table), bool)
    lasts = table["last_close"].to_numpy()
    for series, own in bars.rows_of(table):
        own = own[may_move[own]]
        # Stamps at the close, in files that have since lost their times, belong to the date that they have.
        before, after = (
            np.isclose(series.closes_at(series.rows_at(days)), lasts[own]) for days in (dates[own] - _DAY, dates[own])
        )
        moves[own] = (series.times == series.times.astype("datetime64[D]")).all() and after.sum() >= before.sum()
    shift = np.where(moves, dates - origins, np.timedelta64(0, "us"))
    return standing(table.assign(origin=origins + shift, timestamp=table["timestamp"] + shift))


def _with_cutoffs(table: pd.DataFrame, config: ForecastConfig, ledger: Ledger) -> pd.DataFrame:
    """Sets `seen` before a published model's cutoff. It goes by a version's settings, which outlive its files."""
    if not (is_old := table.groupby("entry")[SNAPSHOT].transform("count") == 0).any():
        return table
    versions = Registry(ledger.storage, config.name).state().versions
    predictor, seen = config.predictor, table["seen"].copy()
    made_by = table["version"]
    for number in np.unique(made_by[is_old]).tolist():
        if number in versions and (cutoff := cutoff_of(versions[number].config)):
            if predictor.cutoff and predictor.init == versions[number].config["predictor"]["init"]:
                cutoff = predictor.cutoff
            seen |= is_old & (made_by == number) & (table["origin"].dt.normalize() <= pd.Timestamp(cutoff))
    return table.assign(seen=seen)
