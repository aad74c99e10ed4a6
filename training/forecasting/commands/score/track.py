"""How the recorded forecasts have done: all of them, a version's, or a symbol's. It reads sums, and not the ledger."""

from collections.abc import Iterator
from datetime import datetime
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from stagetune.training.forecasting.commands.ledger.loading import LedgerRows
from stagetune.training.forecasting.commands.score.periods import SHOWN, Periods
from stagetune.training.forecasting.commands.score.result import Result
from stagetune.training.forecasting.commands.score.signal import record_of
from stagetune.training.forecasting.commands.score.survey import Census
from stagetune.training.forecasting.commands.score.totals import Bins, Totals, summed
from stagetune.training.forecasting.commands.tables import PAIR
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.forecasting.data.bars import Bars
from stagetune.training.forecasting.data.times import Times
from stagetune.training.forecasting.model.targets import TARGETS, Target
from stagetune.training.forecasting.scoring.formulas import BREACHES
from stagetune.training.forecasting.scoring.outcomes import statistical_name
from stagetune.training.store.ledger import Ledger

_MOST_NEWEST_ROWS = 500_000


class Track:
    """Making it brings the cache up to date with the ledger and with these bars, which it does not keep."""

    def __init__(self, config: ForecastConfig, ledger: Ledger, bars: Bars, cache: Path) -> None:
        self._rows = LedgerRows(config, ledger)
        self._periods = Periods(self._rows, bars, cache)

    def result(self, version: int | None = None) -> Result:
        """Of all versions, or of one. Of one, only the forecasts that were scored are counted."""
        cards, census = self.cards(version), sum((period.census for period in self._periods.all.values()), Census())
        if version is not None:
            census = Census(counts={"scored": cards[0].forecasts if cards else 0})
        sections = self._all("sections")
        sections = sections[sections["version"] == version] if version is not None and len(sections) else sections
        return Result(census, cards, record_of(sections, cards[0]) if cards else None)

    def cards(self, version: int | None = None, since: datetime = datetime.min) -> list[Totals]:
        """For each target that can be scored, the close first."""
        periods = self._periods
        numbers = [number for number in periods.having("origins") if number >= periods.numbers_of([since])[0]]

        def cells_in(number: int, columns: list[str] | None = None) -> pd.DataFrame:
            cells = periods.read(number, "origins", columns)
            return cells[(cells["origin"] >= since) & ((cells["version"] == version) | (version is None))]

        times = [cells_in(number, ["origin", "timestamp", "version"]).drop_duplicates() for number in numbers]
        if not any(map(len, times)):
            return []
        origins, calendar = _times(pd.concat(times))
        bins = Bins(origins, max(period.steps for period in periods.all.values()))
        cells = pd.concat([bins.summed(own, "target", "version") for own in map(cells_in, numbers) if len(own)])
        is_whole = version is None and since == datetime.min
        return [
            Totals(own, target, origins, calendar, symbols=self._by_symbol(target) if is_whole else None)
            for target, own in _by_target(cells)
        ]

    @property
    def versions(self) -> list[int]:
        return sorted({entry.version for entry in self._rows.entries})

    def symbols(self) -> pd.DataFrame:
        """A row for each: its last `origin`, and `forecasts`, `skill` and `coverage_90` after each target's name."""
        table = self._lasts[PAIR]
        for target, _ in _by_target(self._symbol_cells):
            own = self._by_symbol(target).set_index("symbol").filter(["forecasts", "skill", "coverage_90"])
            table = table.join(own.add_prefix(f"{target.name}_"), on="symbol")
        return table.sort_values("symbol", ignore_index=True)

    def of_symbol(self, symbol: str) -> tuple[list[Totals], pd.DataFrame]:
        """Its cards, and a row for each forecast: `origin`, `version`, `status`, `last_close` and, if it is scored,
        its last `step` with `timestamp`, `close_q05`, `close_q50`, `close_q95` and `outcome`."""
        forecasts, cells = (self._all(part, symbol) for part in ("forecasts", "scores"))
        cards = [Totals(own, target, *_times(own)) for target, own in _by_target(cells)]
        shown = ["step", "timestamp", *SHOWN]
        forecasts = forecasts.merge(cards[0].table.filter(["origin", *shown]), "left") if cards else forecasts
        return cards, forecasts.reindex(columns=["origin", "version", "status", "last_close", *shown])

    def newest(self, bars: Bars) -> pd.DataFrame:
        """The rows of each symbol's last forecast. In a large ledger, those that are long past are not looked up."""
        parts: list[pd.DataFrame] = []
        read = 0
        for _, lasts in reversed(list(self._lasts.groupby("entry"))):
            if read < _MOST_NEWEST_ROWS and len(rows := self._rows.of(lasts["entry"].iloc[0], bars)):
                read += len(rows)
                parts.append(rows.merge(lasts[PAIR]))
        return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()

    def _all(self, part: str, symbol: str | None = None) -> pd.DataFrame:
        parts = [self._periods.read(number, part, symbol=symbol) for number in self._periods.having(part)]
        return pd.concat([*filter(len, parts)] or [pd.DataFrame()], ignore_index=True)

    @cached_property
    def _lasts(self) -> pd.DataFrame:
        """Each symbol's last `origin`, and its `entry`."""
        lasts = self._all("lasts").reindex(columns=[*PAIR, "entry"])
        return lasts.drop_duplicates("symbol", keep="last")

    @cached_property
    def _symbol_cells(self) -> pd.DataFrame:
        cells = pd.DataFrame()
        for number in self._periods.having("symbols"):
            cells = summed(pd.concat([cells, self._periods.read(number, "symbols")]), ["target", "symbol"])
        return cells

    def _by_symbol(self, target: Target) -> pd.DataFrame:
        """As `Totals.by` has it, without intervals."""
        cells = dict(_by_target(self._symbol_cells))[target]
        found = {"symbol": cells["symbol"], "forecasts": cells[":forecasts"].astype(int)}
        for name in ("pinball", "coverage_90", *BREACHES):
            found |= {name: cells[f"model:{name}"] / cells[":rows"]} if f"model:{name}" in cells else {}
        for baseline in ("baseline", statistical_name(target)):
            if (theirs := cells.get(f"{baseline}:pinball")) is not None:
                found[f"skill_{baseline}".removesuffix("_baseline")] = 1 - cells["model:pinball"] / theirs
        return pd.DataFrame(found).reset_index(drop=True)


def _by_target(cells: pd.DataFrame) -> Iterator[tuple[Target, pd.DataFrame]]:
    for name, target in TARGETS.items():
        if len(cells) and len(own := cells[cells["target"] == name]):
            yield target, own.dropna(axis=1, how="all")


def _times(cells: pd.DataFrame) -> tuple[Times, Times]:
    """The origins, and the calendar."""
    origins, ends = (np.unique(cells[name].to_numpy("M8[us]")) for name in ("origin", "timestamp"))
    return origins, np.union1d(origins, ends)
