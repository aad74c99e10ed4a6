"""The first pass over a table's pieces: which forecasts can be scored, and what must be known of all before any is."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from stagetune.training.forecasting.commands.score.status import LEFT_OUT, Statuses
from stagetune.training.forecasting.commands.tables.spill import Shelf
from stagetune.training.forecasting.data.bars import Bars
from stagetune.training.forecasting.data.series import Floats, Series
from stagetune.training.forecasting.data.times import Times
from stagetune.training.forecasting.model.statistical import Statistical
from stagetune.training.forecasting.model.targets import TARGETS, Target
from stagetune.training.forecasting.ranking.sections import groups_of
from stagetune.training.forecasting.scoring.outcomes import targets_in
from stagetune.training.forecasting.scoring.scorecard import scorable
from stagetune.training.pipeline.significance import FEWEST_BLOCKS

_MOST_FITTED_STEPS = 100


class Census(BaseModel):
    """How many forecasts have each status, and how many of the scored ones are in doubt."""

    counts: Counter[str] = Counter()

    first_assumed: tuple[str, datetime] | None = None
    """The symbol and the origin of one that was taken as restated."""

    @classmethod
    def of(cls, forecasts: pd.DataFrame) -> Self:
        """From those of `Statuses`."""
        scored = forecasts[forecasts["status"] == "scored"]
        volumes = scored.reindex(columns=["volume_factor", "volume_q50"])
        doubts = {
            "assumed": scored["assumed"].sum(),
            "wrong_volume": (volumes["volume_factor"].isna() & (volumes["volume_q50"] > 0)).sum(),
            "provisional": np.sum(scored.get("provisional", 0)),
        }
        assumed = scored.loc[scored["assumed"].astype(bool), ["symbol", "origin"]]
        return cls(
            counts=Counter(forecasts["status"].value_counts().to_dict() | {name: int(n) for name, n in doubts.items()}),
            first_assumed=next(assumed.itertuples(index=False, name=None), None),
        )

    def __add__(self, other: Self) -> Self:
        return type(self)(counts=self.counts + other.counts, first_assumed=self.first_assumed or other.first_assumed)

    @property
    def statuses(self) -> dict[str, int]:
        return {name: self.counts[name] for name in ("scored", *LEFT_OUT)}


class Survey:
    """Its pieces come in order of symbol, as a `Spill` gives them."""

    def __init__(self, bars: Bars, lookback: int) -> None:
        self._given, self.lookback = bars, lookback
        self.census = Census()
        self.jumps: list[tuple[Series, int]] = []
        self.targets: set[Target] = set()
        self.steps = 0

        self.origins: Times = np.array([], "M8[us]")
        self.calendar: Times = self.origins
        """The scored origins, and those with the times that they forecast."""

        self._shelf, self._errors = Shelf(), np.zeros(2)
        self._thirds: dict[str, Floats] = {}
        self._volatilities: dict[str, list[Floats]] = {}

    @cached_property
    def bars(self) -> Bars:
        """Those that outcomes and baselines come from."""
        return Bars(series.without_bad_prints() for series in self._given)

    @cached_property
    def sessions(self) -> dict[Series, tuple[int, Times]]:
        """Each one's group of symbols that can be compared, and the session of each of its bars."""
        groups = enumerate(groups_of(list(self.bars)))
        return {series: (number, times) for number, group in groups for series, times in group.items()}

    def add(self, piece: pd.DataFrame) -> pd.DataFrame:
        """Returns its forecasts, as `Statuses` has them."""
        if piece.empty:
            self._shelf.add(piece)
            return piece
        statuses = Statuses(piece, self._given, self.lookback)
        self.census += Census.of(statuses.forecasts)
        self.jumps += statuses.jumps
        self._shelf.add(table := statuses.table.drop(columns=["flags", "expected", "basis"], errors="ignore"))
        if len(table):
            self._take_in(table, statuses.forecasts[statuses.forecasts["status"] == "scored"])
        return statuses.forecasts

    def __iter__(self) -> Iterator[pd.DataFrame]:
        """The scored rows of each piece, perhaps none, with outcomes and with the `regime` of their volatility."""
        self._close_symbols()
        thirds = pd.DataFrame(self._thirds).T
        for table in self._shelf:
            if table.empty:
                yield table
            else:
                limits = thirds.loc[table["symbol"]].to_numpy()
                yield table.assign(regime=(table[["trailing_volatility"]].to_numpy() > limits).sum(axis=1))

    def statistical(self) -> Statistical:
        """Fitted on the bars up to the first origin."""
        targets = list(TARGETS) if len(self.targets) > 1 else []
        return Statistical.fit(self.bars, targets, min(_MOST_FITTED_STEPS, self.steps), until=self.origins[0].item())

    @property
    def median_skill(self) -> float:
        """The share of the last close's error that the median saves. 0 with so few dates that it could be luck."""
        ours, still = self._errors
        return float(1 - ours / still) if still and len(self.origins) >= FEWEST_BLOCKS * (self.steps + 1) else 0.0

    def _take_in(self, table: pd.DataFrame, forecasts: pd.DataFrame) -> None:
        origins, ends = (table[name].unique().to_numpy("M8[us]") for name in ("origin", "timestamp"))
        self.origins = np.union1d(self.origins, origins)
        self.calendar = np.union1d(self.calendar, np.concatenate([origins, ends]))
        self.steps = max(self.steps, int(table["step"].max()))
        self.targets |= {target for target in targets_in(table) if scorable(table, target).any()}
        errors = table[["close_q50", "last_close"]].sub(table["outcome"], axis=0).abs().div(table["last_close"], axis=0)
        self._errors += errors.sum().to_numpy()
        for symbol, own in forecasts.groupby("symbol", observed=True)["trailing_volatility"]:
            if symbol not in self._volatilities:
                self._close_symbols()
            self._volatilities.setdefault(symbol, []).append(own.to_numpy())

    def _close_symbols(self) -> None:
        """Thirds of each symbol's own range, so that a regime is not just a set of symbols."""
        for symbol, parts in self._volatilities.items():
            self._thirds[symbol] = np.quantile(np.concatenate(parts), [1 / 3, 2 / 3])
        self._volatilities.clear()
