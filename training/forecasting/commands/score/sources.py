"""Sorts forecast files by model. Those that follow one another are one table, and those that disagree are compared."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from stagetune.training.forecasting.commands.tables import PAIR
from stagetune.training.forecasting.data.series import Floats
from stagetune.training.forecasting.model.targets import CLOSE_TARGET
from stagetune.training.forecasting.scoring.outcomes import quantile_columns_of, targets_in

_KEYS = [*PAIR, "step"]
_ROUNDING = 1e-8  # of a table written as CSV


@dataclass
class _Record:
    marks: Floats
    """By symbol, origin and step: a number that stands for its quantiles, or NaN."""

    names: list[str] = field(default_factory=list)
    files: list[int] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.names[0] + (f" and {len(self.names) - 1:,} more" if self.names[1:] else "")


def tables_by_model(table: pd.DataFrame, sources: Sequence[tuple[str, int]]) -> dict[str, pd.DataFrame]:
    """`table` has `file`, and `sources` are what the user named, each with the number of its files, in their order.

    A folder stays whole, unless its files disagree on most forecasts.
    """
    if len(table["file"].cat.categories) == 1:
        return {sources[0][0]: table}
    marks, files = _marks(table), table["file"].cat.categories
    by_file = marks.groupby("file").indices
    records: list[_Record] = []
    start = 0
    for source, count in sources:
        own = list(range(start, start := start + count))
        inside = marks.iloc[np.concatenate([by_file[file] for file in own])]
        is_mixed = len(_disputed(inside, ["key"])) > inside["key"].nunique() / 2
        for name, part in [(files[file], [file]) for file in own] if is_mixed else [(source, own)]:
            ours = inside[inside["file"].isin(part)].drop_duplicates("key")
            record = next((record for record in records if _continues(record, ours)), None)
            if record is None:
                records.append(record := _Record(np.full(marks["key"].max() + 1, np.nan)))
            record.marks[ours["key"]] = ours["mark"]
            record.names.append(name)
            record.files += part
    named: dict[str, pd.DataFrame] = {}
    for number, record in enumerate(records, 1):
        name = f"{record.name} ({number})" if record.name in named else record.name
        named[name] = table[table["file"].cat.codes.isin(record.files)]
    return named


def count_overruled(table: pd.DataFrame) -> int:
    """How many forecasts of one record are given again with other values."""
    again = table[table.duplicated(_KEYS, keep=False)]
    disputed = _disputed(again.assign(mark=_row_marks(again)), _KEYS)
    return len(disputed.to_frame().drop_duplicates(PAIR))


def _marks(table: pd.DataFrame) -> pd.DataFrame:
    """Without the old origins that a day's file repeats for the symbols that had no bar that day."""
    marks = table[_KEYS].assign(file=table["file"].cat.codes, mark=_row_marks(table)).drop_duplicates(["file", *_KEYS])
    is_history = marks.groupby(["file", "symbol"], observed=True)["origin"].nunique().groupby("file").max() > 1
    marks = marks[marks["file"].map(is_history) | (marks["origin"] == marks.groupby("file")["origin"].transform("max"))]
    return marks.assign(key=marks.groupby(_KEYS, observed=True).ngroup())


def _row_marks(table: pd.DataFrame) -> Floats:
    """Weighted, so that bands of another width around the same median differ too."""
    marks = np.ones(len(table))
    for target in targets_in(table):
        quantiles = table.filter(quantile_columns_of(target).values()).to_numpy(np.float64)
        mark = quantiles @ np.arange(1.0, quantiles.shape[1] + 1)
        marks *= mark if target is CLOSE_TARGET else 1 + np.log1p(np.nan_to_num(mark))
    return marks


def _disputed(rows: pd.DataFrame, keys: list[str]) -> pd.Index:
    marks = rows.groupby(keys, observed=True)["mark"]
    least = marks.min()
    return least.index[~np.isclose(least, marks.max(), rtol=_ROUNDING, atol=0)]


def _continues(record: _Record, marks: pd.DataFrame) -> bool:
    """Whether the two agree wherever they overlap. A copy of the whole is another table, which ties with it."""
    theirs = record.marks[marks["key"]]
    is_shared = ~np.isnan(theirs)
    is_copy = is_shared.all() and len(marks) == np.count_nonzero(~np.isnan(record.marks))
    return not is_copy and np.allclose(theirs[is_shared], marks["mark"][is_shared], rtol=_ROUNDING, atol=0)
