"""Forecast tables in and out of the ledger. The first record of a symbol and an origin wins."""

from collections.abc import Sequence

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from stagetune.training.registry.registry import Version
from stagetune.training.store.ledger import Entry, Ledger

PAIR = ["symbol", "origin"]
SEEN = r"\bseen\b"  # among a row's flags


def record(ledger: Ledger, table: pd.DataFrame, version: Version, scheduled: bool = False) -> int:
    """Returns how many symbols' forecasts were new.

    The schedule's are new if the schedule has not made them, since that is also how it knows what it has sent out.
    """
    new, change = table[:0], version.versus_baseline.change if version.versus_baseline else None

    def entry_of_new(entries: list[Entry]) -> tuple[Entry, bytes] | None:
        nonlocal new
        earlier = recorded_for(ledger, [entry for entry in entries if entry.scheduled or not scheduled], table)
        new = table[~is_among(table, earlier)]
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
    """The rows of these entries, with `entry`, each one's place among them, and `seen` as `read_forecasts` has it."""
    parts = [
        part.append_column("entry", pa.repeat(place, len(part)))
        for place, entry in enumerate(entries)
        if (content := ledger.table(entry)) and (part := pq.read_table(pa.BufferReader(content), use_threads=False))
    ]
    if not parts:
        return pd.DataFrame(columns=[*PAIR, "entry", "seen"])
    table: pd.DataFrame = pa.concat_tables(parts, promote_options="permissive").to_pandas()
    table["seen"] = table["flags"].str.contains(SEEN)
    return table[table["entry"] == table.groupby(PAIR)["entry"].transform("min")]


def recorded_for(ledger: Ledger, entries: Sequence[Entry], pairs: pd.DataFrame) -> pd.DataFrame:
    """The rows for these symbols and origins. Entries of other periods are not read."""
    origins = pairs["origin"].drop_duplicates().tolist()
    table = recorded(ledger, [e for e in entries if any(e.first <= origin <= e.last for origin in origins)])
    return table[is_among(table, pairs)].drop(columns=["entry", "seen"])


def is_among(table: pd.DataFrame, others: pd.DataFrame) -> "pd.Series[bool]":
    """For each row, whether the other table has its symbol and origin."""
    return pd.Series(pd.MultiIndex.from_frame(table[PAIR]).isin(pd.MultiIndex.from_frame(others[PAIR])), table.index)
