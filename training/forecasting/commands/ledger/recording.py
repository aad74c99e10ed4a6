"""Forecast tables in and out of the ledger.

One forecast stands for each symbol and origin: the first of the highest `revision`. A new one is given a higher
revision only if the bars behind the standing one have been corrected, and no outcome can be known yet.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from stagetune.training.forecasting.commands.ledger.snapshots import SAME, has_changed, unpacked
from stagetune.training.registry.registry import Version
from stagetune.training.store.ledger import Entry, Ledger

PAIR = ["symbol", "origin"]
SEEN = r"\bseen\b"  # among a row's flags
BOOKKEEPING = ["basis", "revision", "entry", "seen"]
"""The columns that a recorded table has and a forecast file has not."""

UNCHECKED = -1
"""The revision of what `predict --record` kept before it took only the served forecast."""


def with_basis(table: pd.DataFrame, ends: pd.DataFrame) -> pd.DataFrame:
    """From `ends_of`. It is kept on the first step of each forecast."""
    return table.merge(ends[["symbol", "basis"]].assign(step=1), "left", on=["symbol", "step"])


def record(
    ledger: Ledger,
    table: pd.DataFrame,
    version: Version,
    scheduled: bool = False,
    newest: Mapping[str, np.datetime64] | None = None,
) -> int:
    """Returns how many symbols' forecasts were new. None is replaced without `newest`, each one's last bar.

    The schedule's are new if they are `unsent`, even where another stands, since that is how it knows what went out.
    """
    new, change = table[:0], version.versus_baseline.change if version.versus_baseline else None
    heads = table[table["step"] == 1].drop(columns="revision", errors="ignore")

    def entry_of_new(entries: list[Entry]) -> tuple[Entry, bytes] | None:
        nonlocal new
        earlier = all_rows_for(ledger, entries, heads)
        before = _beside(heads, standing(earlier))
        replaces = _is_outdated(heads, before) | (before["revision"] == UNCHECKED)
        replaces &= _is_open(ledger, entries, heads[replaces], newest or {}).reindex(heads.index, fill_value=False)
        replaces &= before["seen"].eq(True) | ~heads["flags"].str.contains(SEEN)  # or the model knows a later bar
        # One for bars of another size never counted, so it holds no place.
        replaces |= (before["revision"] == UNCHECKED) & (before["timestamp"] != heads.get("timestamp"))
        is_new = unsent(heads, earlier) if scheduled else before["revision"].isna() | replaces
        revisions = heads[PAIR].assign(revision=(before["revision"].fillna(0) + replaces).astype(np.int64))
        new = table.drop(columns="revision", errors="ignore").merge(revisions[is_new], on=PAIR)
        if new.empty:
            return None
        entry = Entry(
            version=version.number,
            first=new["origin"].min(),
            last=new["origin"].max(),
            scheduled=scheduled,
            promised=version.metrics | ({} if change is None else {"change": change}),
        )
        return entry, new.to_parquet(index=False)

    ledger.add(entry_of_new)
    return int(new["symbol"].nunique())


def recorded(ledger: Ledger, entries: Sequence[Entry]) -> pd.DataFrame:
    """The rows that stand, with `entry`, each one's place among these, and `seen` as `read_forecasts` has it."""
    return standing(_all_rows(ledger, entries)).drop(columns="scheduled")


def all_rows_for(ledger: Ledger, entries: Sequence[Entry], pairs: pd.DataFrame) -> pd.DataFrame:
    """For these symbols and origins, also those that do not stand. Entries of other periods are not read."""
    origins = pairs["origin"].drop_duplicates().sort_values().to_numpy("datetime64[us]")

    def has_some(entry: Entry) -> bool:
        first, last = np.datetime64(entry.first), np.datetime64(entry.last)
        return bool(origins.searchsorted(first) < origins.searchsorted(last, "right"))

    table = _all_rows(ledger, list(filter(has_some, entries)))
    return table[is_among(table, pairs)]


def with_recorded_basis(table: pd.DataFrame, ledger: Ledger) -> pd.DataFrame:
    """For forecasts read from files: those that were also recorded get the basis that they were made from."""
    firsts = table[table["step"] == 1]
    rows = all_rows_for(ledger, ledger.entries(), firsts).dropna(subset="basis")
    both = firsts[[*PAIR, "last_close"]].reset_index().merge(rows[[*PAIR, "last_close", "basis"]], on=PAIR)
    both = both[np.isclose(both["last_close_x"], both["last_close_y"], rtol=SAME, atol=0)]
    return table.assign(basis=both.groupby("index")["basis"].last()) if len(both) else table


def last_sent(rows: pd.DataFrame) -> pd.DataFrame:
    """Of `all_rows_for`: what the schedule sent last for each symbol and origin."""
    return _last(rows[rows["scheduled"]]).drop(columns="scheduled")


def unsent(heads: pd.DataFrame, rows: pd.DataFrame) -> "pd.Series[bool]":
    """For each row of `ends_of`: whether the schedule owes a forecast."""
    sent, last = _beside(heads, last_sent(rows)), _beside(heads, _last(rows))
    return sent["entry"].isna() | _is_outdated(heads, sent) | _is_outdated(heads, last)


def is_among(table: pd.DataFrame, others: pd.DataFrame) -> "pd.Series[bool]":
    """For each row, whether the other table has its symbol and origin."""
    return pd.Series(pd.MultiIndex.from_frame(table[PAIR]).isin(pd.MultiIndex.from_frame(others[PAIR])), table.index)


def _all_rows(ledger: Ledger, entries: Sequence[Entry]) -> pd.DataFrame:
    parts = []
    for place, entry in enumerate(entries):
        if (content := ledger.table(entry)) and (part := pq.read_table(pa.BufferReader(content), use_threads=False)):
            added = {"entry": place, "scheduled": entry.scheduled}
            defaults = {"revision": 0 if entry.scheduled else UNCHECKED, "basis": pa.scalar(None, pa.binary())}
            for name, value in (defaults | added).items():
                part = part if name in part.column_names else part.append_column(name, pa.repeat(value, len(part)))
            parts.append(part)
    if not parts:
        kinds = {"origin": "datetime64[us]", "last_close": float, "revision": int, "entry": int, "scheduled": bool}
        return pd.DataFrame(columns=[*PAIR, "step", "timestamp", "last_close", "scheduled", *BOOKKEEPING]).astype(kinds)
    table: pd.DataFrame = pa.concat_tables(parts, promote_options="permissive").to_pandas()
    return table.assign(seen=table["flags"].str.contains(SEEN))


def standing(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows[rows["revision"] == rows.groupby(PAIR)["revision"].transform("max")]
    return rows[rows["entry"] == rows.groupby(PAIR)["entry"].transform("min")]


def _last(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows["entry"] == rows.groupby(PAIR)["entry"].transform("max")]


def _beside(heads: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """The first step of each head's forecast among the rows, which is blank if there is none."""
    firsts = rows[rows["step"] == 1].set_index(PAIR).reindex(columns=["timestamp", "last_close", *BOOKKEEPING])
    return firsts.reindex(pd.MultiIndex.from_frame(heads[PAIR])).set_axis(heads.index)


def _is_outdated(heads: pd.DataFrame, before: pd.DataFrame) -> "pd.Series[bool]":
    """Without a basis, any change of the last close counts: a needless forecast does less harm than a missing one."""
    is_outdated = (before["last_close"] - heads["last_close"]).abs() > SAME * heads["last_close"].abs()
    if "basis" in heads and (known := before["basis"].notna() & heads["basis"].notna()).any():
        is_outdated[known] = has_changed(unpacked(before["basis"][known]), unpacked(heads["basis"][known]))
    return is_outdated


def _is_open(
    ledger: Ledger, entries: Sequence[Entry], heads: pd.DataFrame, newest: Mapping[str, np.datetime64]
) -> "pd.Series[bool]":
    """Whether no later bar is known: to the files, or to the ledger, should the files have lost it."""
    if heads.empty or not newest:
        return pd.Series(False, heads.index)
    first = heads["origin"].min()
    later = _all_rows(ledger, [entry for entry in entries if first < entry.last < _latest_possible(entry)])
    reached = later[later["revision"] != UNCHECKED].groupby("symbol")["origin"].max()
    origins, symbols = heads["origin"], heads["symbol"]
    is_passed = (origins < pd.Series(newest).reindex(symbols).to_numpy()) | (origins < reached.reindex(symbols).array)
    return ~is_passed


def _latest_possible(entry: Entry) -> datetime:
    """A bar that was dated in the future by mistake must not stop corrections until then."""
    return datetime.fromisoformat(entry.time).replace(tzinfo=None) + timedelta(days=2)
