"""Forecast tables into the ledger.

A forecast replaces the standing one only if the bars behind that have been corrected, and no outcome can be known yet.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

import numpy as np
import pandas as pd

from stagetune.training.forecasting.commands.ledger.loading import BOOKKEEPING, all_rows, all_rows_for, standing
from stagetune.training.forecasting.commands.ledger.snapshots import SAME, SNAPSHOT, has_changed, unpacked
from stagetune.training.forecasting.commands.tables import PAIR, SEEN
from stagetune.training.registry.registry import Tested, Version
from stagetune.training.store.ledger import Entry, Ledger

_GROUP_ROWS = 4096  # so that a few symbols can be read without the rest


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
    new = table[:0]
    heads = table[table["step"] == 1].drop(columns="revision", errors="ignore")

    def entry_of_new(entries: list[Entry]) -> tuple[Entry, bytes] | None:
        nonlocal new
        earlier = all_rows_for(ledger, entries, heads)
        before = _beside(heads, standing(earlier))
        is_provisional = before["provisional"].eq(True)
        replaces = _is_outdated(heads, before) | is_provisional
        replaces &= _is_open(ledger, entries, heads[replaces], newest or {}).reindex(heads.index, fill_value=False)
        replaces &= before["seen"].eq(True) | ~heads["flags"].str.contains(SEEN)  # or the model knows a later bar
        # One for bars of another size never counted, so it holds no place.
        replaces |= is_provisional & (before["timestamp"] != heads.get("timestamp"))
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
            promised=_promised(version),
        )
        return entry, new.to_parquet(index=False, row_group_size=_GROUP_ROWS)

    ledger.add(entry_of_new)
    return int(new["symbol"].nunique())


def _promised(version: Version) -> dict[str, float]:
    promised: dict[str, float] = {}
    tests: dict[str, Version | Tested] = {"": version, **{f"{name}_": own for name, own in version.targets.items()}}
    for prefix, tested in tests.items():
        change = tested.versus_baseline.change if tested.versus_baseline else None
        scores = tested.metrics | ({} if change is None else {"change": change})
        promised |= {prefix + metric: value for metric, value in scores.items()}
    return promised


def last_sent(rows: pd.DataFrame) -> pd.DataFrame:
    """Of `all_rows_for`: what the schedule sent last for each symbol and origin."""
    return _last(rows[rows["scheduled"]]).drop(columns="scheduled")


def unsent(heads: pd.DataFrame, rows: pd.DataFrame) -> "pd.Series[bool]":
    """For each row of `ends_of`: whether the schedule owes a forecast."""
    sent, last = _beside(heads, last_sent(rows)), _beside(heads, _last(rows))
    return sent["entry"].isna() | _is_outdated(heads, sent) | _is_outdated(heads, last)


def _last(rows: pd.DataFrame) -> pd.DataFrame:
    return rows[rows["entry"] == rows.groupby(PAIR)["entry"].transform("max")]


def _beside(heads: pd.DataFrame, rows: pd.DataFrame) -> pd.DataFrame:
    """The first step of each head's forecast among the rows, which is blank if there is none."""
    firsts = rows[rows["step"] == 1].set_index(PAIR).reindex(columns=["timestamp", "last_close", *BOOKKEEPING])
    return firsts.reindex(pd.MultiIndex.from_frame(heads[PAIR])).set_axis(heads.index)


def _is_outdated(heads: pd.DataFrame, before: pd.DataFrame) -> "pd.Series[bool]":
    """Without a snapshot, any change of the last close counts: a spare forecast does less harm than a missing one."""
    is_outdated = (before["last_close"] - heads["last_close"]).abs() > SAME * heads["last_close"].abs()
    if SNAPSHOT in heads and (known := before[SNAPSHOT].notna() & heads[SNAPSHOT].notna()).any():
        is_outdated[known] = has_changed(unpacked(before[SNAPSHOT][known]), unpacked(heads[SNAPSHOT][known]))
    return is_outdated


def _is_open(
    ledger: Ledger, entries: Sequence[Entry], heads: pd.DataFrame, newest: Mapping[str, np.datetime64]
) -> "pd.Series[bool]":
    """Whether no later bar is known: to the files, or to the ledger, should the files have lost it."""
    if heads.empty or not newest:
        return pd.Series(False, heads.index)
    first = heads["origin"].min()
    entries = [entry for entry in entries if first < entry.last < _latest_possible(entry)]
    later = all_rows(ledger, entries, [set(heads["symbol"])] * len(entries))
    reached = later[~later["provisional"]].groupby("symbol")["origin"].max()
    origins, symbols = heads["origin"], heads["symbol"]
    is_passed = (origins < pd.Series(newest).reindex(symbols).to_numpy()) | (origins < reached.reindex(symbols).array)
    return ~is_passed


def _latest_possible(entry: Entry) -> datetime:
    """A bar that was dated in the future by mistake must not stop corrections until then."""
    return datetime.fromisoformat(entry.time).replace(tzinfo=None) + timedelta(days=2)
