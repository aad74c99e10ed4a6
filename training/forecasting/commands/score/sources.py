"""Sorts forecast files by model. Those that follow one another are one table, and those that disagree are compared."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import numpy as np
import pandas as pd

from stagetune.training.forecasting.commands.ledger.loading import RecordedSnapshots, is_among
from stagetune.training.forecasting.commands.tables import PAIR
from stagetune.training.forecasting.commands.tables.matching import tied
from stagetune.training.forecasting.commands.tables.reading import Sources, each_table, shared_columns
from stagetune.training.forecasting.commands.tables.spill import Shelf, Spill
from stagetune.training.forecasting.data.bars import Bars
from stagetune.training.forecasting.data.series import Floats
from stagetune.training.forecasting.model.targets import CLOSE_TARGET
from stagetune.training.forecasting.reading.settings import Reading
from stagetune.training.forecasting.scoring.outcomes import quantile_columns_of, targets_in
from stagetune.training.store.ledger import Ledger

_KEYS = [*PAIR, "step"]
_SAMPLED_ROWS = 200_000
_ZONES = timedelta(days=2)  # further than matching moves an origin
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


class Files:
    """The tables in these sources, tied to the bars, in pieces that come in order of symbol."""

    def __init__(self, sources: Sources, names: Sequence[str], settings: Reading) -> None:
        self._spill, self._sources = Spill(PAIR), list[tuple[str, int]]()
        self._columns: dict[str, Collection[str]] = {}
        self._origins: list[datetime] = []
        for number, (source, source_name) in enumerate(zip(sources, names, strict=True), 1):
            before = len(self._columns)
            for name, parts in each_table([source], settings):
                for part in parts:
                    self._spill.add(part.assign(file=len(self._columns)))
                    self._origins = [
                        min([*self._origins, part["origin"].min()]),
                        max([*self._origins, part["origin"].max()]),
                    ]
                self._columns[f"{name} ({number})" if name in self._columns else name] = list(part)
            self._sources.append((source_name, len(self._columns) - before))

    def by_model(self, bars: Bars, ledger: Ledger) -> Iterator[dict[str, pd.DataFrame]]:
        """For each piece, the rows of each table, which may be none."""
        snapshots = RecordedSnapshots(ledger, self._origins[0] - _ZONES, self._origins[1] + _ZONES)
        pieces: Iterable[pd.DataFrame] = self._pieces(bars)
        models = {self._sources[0][0]: [0]}
        if len(self._columns) > 1:
            shelf, samples = Shelf(), []
            for piece in pieces:
                shelf.add(piece)
                samples.append(_sample(piece, every=1 + self._spill.rows // _SAMPLED_ROWS))
            pieces, models = shelf, _files_by_model(pd.concat(samples, ignore_index=True), self._sources)
        for piece in map(snapshots.added_to, pieces):
            yield {name: piece[piece["file"].cat.codes.isin(files)] for name, files in models.items()}

    def _pieces(self, bars: Bars) -> Iterator[pd.DataFrame]:
        shared = shared_columns(self._columns.values())
        for piece in self._spill:
            files = pd.Categorical.from_codes(piece["file"], pd.Index(self._columns))
            yield tied(piece[[name for name in piece if name in shared]].assign(file=files), bars)


def _sample(table: pd.DataFrame, every: int) -> pd.DataFrame:
    """Every so many of each file's forecasts, back from its newest, with all the files' rows for them."""
    forecasts = table[["file", *PAIR]].drop_duplicates().sort_values(["origin", "symbol"])
    chosen = forecasts[forecasts.groupby("file", observed=True).cumcount(ascending=False) % every == 0]
    return table[is_among(table, chosen)]


def _files_by_model(table: pd.DataFrame, sources: Sequence[tuple[str, int]]) -> dict[str, list[int]]:
    """`sources` are what the user named, each with the number of its files, in their order.

    A folder stays whole, unless its files disagree on most forecasts.
    """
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
    named: dict[str, list[int]] = {}
    for number, record in enumerate(records, 1):
        name = f"{record.name} ({number})" if record.name in named else record.name
        named[name] = record.files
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
