"""A scorecard of more rows than memory holds, from sums.

A table of cells has sums in the columns with a colon, such as `model:pinball` and `:rows`. Its other columns are those
of the cell's furthest row.
"""

from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import pandas as pd

from stagetune.training.forecasting.commands.tables import PAIR
from stagetune.training.forecasting.data.series import Floats, Rows
from stagetune.training.forecasting.data.times import Times
from stagetune.training.forecasting.model.targets import CLOSE_TARGET, Target
from stagetune.training.forecasting.scoring.formulas import hits
from stagetune.training.forecasting.scoring.scorecard import Scorecard, Tally, labels_of, mean_correlations

OF_A_GROUP = r"^[^:]*$|^:|:(pinball|mae)$|^model:(coverage_90|below|above)"
"""The columns of cells that `Totals.by` needs."""

_LABELS = ("symbol", "origin", "timestamp", "step", "version", "fold", "regime")
_MOST_BINS, _FEWEST_BINS, _BINS_TIMES_STEPS = 2000, 200, 20_000


def cells_of(card: Scorecard, also: Sequence[str] = ()) -> pd.DataFrame:
    """One for each row."""
    sums = {f"{contender}:{name}": values for contender, own in card.rows.items() for name, values in own.items()}
    sums |= {":rows": np.ones(len(card.table)), ":forecasts": ~card.table.duplicated(PAIR).to_numpy()}
    if card.target is CLOSE_TARGET:
        sums |= {":moves": card.outcomes != 0, ":hits": hits(card.medians("model"), card.outcomes)}
    labels = card.table.filter([*_LABELS, *also]).reset_index(drop=True)
    return pd.concat([labels, pd.DataFrame(sums, copy=False)], axis=1)


def summed(cells: pd.DataFrame, keys: Sequence[str | np.ndarray]) -> pd.DataFrame:
    """A score that some of a cell's rows lack is blank."""
    groups = cells.groupby(list(keys), observed=True).ngroup().to_numpy()
    order = np.lexsort([cells["step"].to_numpy(), groups])
    furthest = order[np.flatnonzero(np.diff(groups[order], append=-1))]
    sums = {name: np.bincount(groups, cells[name].to_numpy(np.float64)) for name in cells if ":" in name}
    labels = cells[[name for name in cells if name not in sums]].iloc[furthest].reset_index(drop=True)
    return pd.concat([labels, pd.DataFrame(sums, copy=False)], axis=1)


class Bins:
    """Runs of origins that share a cell: one each, unless there are thousands. A test's blocks are far longer."""

    def __init__(self, origins: Times, steps: int) -> None:
        """`origins` are distinct, and in order."""
        most = int(np.clip(_BINS_TIMES_STEPS // steps, _FEWEST_BINS, _MOST_BINS))
        months = np.unique(origins.astype("M8[M]")).astype(origins.dtype)
        self._starts = np.union1d(origins[:: -(-len(origins) // most)], months)

    def summed(self, cells: pd.DataFrame, *keys: str) -> pd.DataFrame:
        """By bin, step and those of the keys that the cells have."""
        bins = np.searchsorted(self._starts, cells["origin"].to_numpy("M8[us]"), "right")
        return summed(cells, [bins, "step", *(key for key in keys if key in cells)])


class Totals(Tally):
    def __init__(
        self,
        cells: pd.DataFrame,
        target: Target,
        origins: Times,
        calendar: Times,
        correlations: Mapping[str | None, pd.DataFrame] | None = None,
        symbols: pd.DataFrame | None = None,
    ) -> None:
        """The cells are by step. `calendar` has the `origins`, and the times that were forecast.

        `correlations` have a row for each date: over all symbols under None, and within the groups of any other key.
        `symbols` is what `by("symbol")` gives, for cells that are not by symbol.
        """
        rows: dict[str, dict[str, Floats]] = {}
        for contender, _, name in (column.partition(":") for column in cells if column.find(":") > 0):
            if (values := cells[f"{contender}:{name}"]).notna().all():
                rows.setdefault(contender, {})[name] = values.to_numpy(np.float64)
        super().__init__(cells, target, rows, cells[":rows"].to_numpy(), calendar)
        self.origins, self.dates = origins, len(origins)
        self._correlations, self._symbols = correlations or {}, symbols
        self.groupings = ("step", *["volatility"] * ("regime" in cells), *["symbol"] * (symbols is not None))

    def where(self, is_kept: "pd.Series[bool]") -> Self:
        """Of some cells, which are those of whole origins or versions."""
        cells = self.table[is_kept]
        origins = self.origins[(self.origins >= cells["origin"].min()) & (self.origins <= cells["origin"].max())]
        return type(self)(cells, self.target, origins, self.calendar)

    def by(self, key: str) -> pd.DataFrame:
        return self._symbols if key == "symbol" and self._symbols is not None else super().by(key)

    def _count(self, rows: Rows, key: str | None = None) -> int:
        return int(self.table[":rows" if key == "step" else ":forecasts"].to_numpy()[rows].sum())

    def _direction(self, contender: str, rows: Rows, key: str | None = None) -> dict[str, float]:
        if contender != "model" or self.target is not CLOSE_TARGET:
            return {}
        right, moves = (self.table[name].to_numpy()[self._furthest(rows)].sum() for name in (":hits", ":moves"))
        scores = {"hit_rate": float(right / moves)} if moves else {}
        dates = self._correlations.get(None if key in ("month", "fold") else key)
        if dates is not None and key:
            dates = dates[labels_of(dates, key).to_numpy() == labels_of(self.table.iloc[rows[:1]], key).iloc[0]]
        if dates is not None and len(dates):
            places = np.searchsorted(self.calendar, dates["origin"].to_numpy("M8[us]"))
            scores |= mean_correlations(dates[["ic", "rank_ic"]].set_axis(places), self.reach(rows))
        return scores
