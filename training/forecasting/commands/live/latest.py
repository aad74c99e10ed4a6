"""Each symbol's newest recorded forecast beside today's bars, and the record of all of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from stagetune.training.forecasting.commands.current import current_bars
from stagetune.training.forecasting.commands.ledger.loading import BOOKKEEPING, recorded
from stagetune.training.forecasting.commands.live.feed import stale_feed
from stagetune.training.forecasting.commands.score.drift import shortfalls
from stagetune.training.forecasting.commands.score.result import Result
from stagetune.training.forecasting.commands.score.status import Statuses
from stagetune.training.forecasting.commands.score.track import Track
from stagetune.training.forecasting.config import ForecastConfig, forecast_config
from stagetune.training.forecasting.data.bars import Bars
from stagetune.training.forecasting.data.times import HOUR
from stagetune.training.forecasting.model.targets import CLOSE_TARGET, VOLUME_TARGET
from stagetune.training.forecasting.scoring.fans import Fan
from stagetune.training.forecasting.scoring.outcomes import quantile_columns_of, targets_in
from stagetune.training.pipeline.plan import Plan
from stagetune.training.store.ledger import Ledger

CURRENT, BEHIND, EXPIRED, MISSING = "current", "behind", "expired", "no forecast"
_LAST_ENTRIES = 10
_WESTMOST = np.timedelta64(12 * HOUR, "us")  # how far a clock of no known zone may be behind UTC
_SHOWN = ["origin", "timestamp", "step", "version", "flags", "last_close", "close_q05", "close_q50", "close_q95"]
_SHOWN += ["range_q50", "volume_q50", "signal"]


@dataclass(frozen=True)
class Latest:
    config: ForecastConfig

    stored: pd.DataFrame
    """The rows of each symbol's newest forecast, as the ledger has them."""

    problems: Sequence[str]
    bars: Bars | None = None
    track: Track | None = None

    results: dict[int | None, Result] = field(default_factory=dict)
    """The record of all versions under None, and of the versions that were asked for."""

    @classmethod
    def of(cls, plan: Plan, ledger: Ledger) -> Self:
        """Writes only to the plan's cache. The bars are mapped into memory, so they outlive their folder."""
        config = forecast_config(plan.config)
        with current_bars(plan) as bars:
            if not (entries := ledger.entries()):
                return cls(config, recorded(ledger, []), ledger.problems, bars)
            track = Track(config, ledger, bars, plan.cache)
            newest, result = track.newest(bars), track.result()
            problems = [*ledger.problems, *shortfalls(config, entries, bars, result.cards)]
            return cls(config, newest if len(newest) else recorded(ledger, []), problems, bars, track, {None: result})

    @classmethod
    def without_bars(cls, config: ForecastConfig, ledger: Ledger, why: str) -> Self:
        """What the last few entries hold."""
        table = recorded(ledger, sorted(ledger.entries(), key=lambda entry: entry.last)[-_LAST_ENTRIES:])
        table = table[table["origin"] == table.groupby("symbol")["origin"].transform("max")]
        return cls(config, table, [why, *ledger.problems])

    @cached_property
    def table(self) -> pd.DataFrame:
        """With `predict`'s columns."""
        return self.stored.drop(columns=BOOKKEEPING).sort_values(["symbol", "step"], ignore_index=True)

    def result(self, version: int | None = None) -> Result | None:
        if self.track and version not in self.results:
            self.results[version] = self.track.result(version)
        return self.results.get(version)

    @property
    def stale(self) -> str | None:
        return stale_feed(self.config, self.bars) if self.bars else None

    def symbols(self) -> pd.DataFrame:
        """A row for each: its forecast's last step, its `state` as of now, and its record."""
        table = self._symbols
        is_over = (table["bars_since"] >= table["step"]) | table["step"].isna()
        now = np.datetime64(datetime.now(UTC).replace(tzinfo=None))
        if self.config.data.until:  # time stands still
            now = table["newest"].max()
        conditions = [table["origin"].isna(), is_over | (table["expires"] < now), table["bars_since"] > 0]
        return table.assign(state=np.select(conditions, [MISSING, EXPIRED, BEHIND], CURRENT))

    def rows_of(self, symbol: str) -> pd.DataFrame:
        return self.table[self.table["symbol"] == symbol]

    def fans(self, symbol: str) -> tuple[list[Fan], float]:
        """With the bars that have arrived since, and the factor that has brought restated prices to their scale."""
        if not self.bars or symbol not in self.bars or (rows := self.rows_of(symbol)).empty:
            return [], 1
        stored = self.stored[self.stored["symbol"] == symbol]
        known = Statuses(stored, self.bars, self.config.data.lookbacks[-1]).forecasts.iloc[0].dropna()
        if "close" not in known:
            return [], 1
        scales = {
            CLOSE_TARGET: known["last_close"] * known["correction"] / known["close"] if known["close"] else 1,
            VOLUME_TARGET: 1 / known.get("volume_factor", 1),
        }
        series, origin = self.bars[symbol], int(known["row"])
        # The history is the one that was forecast from: beside a split, the bands would be too thin to see.
        series = replace(series, values=np.vstack([series.spliced(origin + 1).values, series.values[origin + 1 :]]))
        fans, future = [], rows["timestamp"].to_numpy("M8[us]")
        for target in targets_in(rows):
            quantiles = {level: rows[name].to_numpy() for level, name in quantile_columns_of(target).items()}
            if target is CLOSE_TARGET or (quantiles[95] > 0).any():
                fans.append(Fan.at(series, origin, target, quantiles, scales.get(target, 1), future))
        return fans, scales[CLOSE_TARGET]

    @cached_property
    def _symbols(self) -> pd.DataFrame:
        bars = self.bars or Bars([])
        table = self.table.drop_duplicates("symbol", keep="last").set_index("symbol").reindex(columns=_SHOWN)
        table = table.reindex(table.index.union(bars.symbols)).rename_axis("symbol")
        table = table.astype({"origin": "M8[us]", "timestamp": "M8[us]", "last_close": float, "step": float})
        origins, ends = (table[name].to_numpy("M8[us]") for name in ("origin", "timestamp"))
        count, change = np.full((2, len(table)), np.nan)
        newest, expires = np.full(len(table), "NaT", "M8[us]"), ends + _WESTMOST
        for place, symbol in enumerate(table.index):
            if symbol in bars:
                series = bars[symbol]
                newest[place], row = series.times[-1], series.times.searchsorted(origins[place], "right") - 1
                if row >= 0 and series.times[row] == origins[place]:
                    count[place] = len(series) - 1 - row
                    change[place] = series.close[-1] / series.close[row] - 1 if series.close[row] > 0 else np.nan
                    expires[place] = series.clock.to_utc(ends[[place]])[0] if series.clock else expires[place]
        size = bars.newest[-1000:].bar_size if len(bars) else None
        length = np.timedelta64(size, "us") if size else (table["timestamp"] - table["origin"]) / table["step"]
        table = table.assign(bars_since=count, change_since=np.where(count > 0, change, np.nan), newest=newest)
        table = table.assign(expires=expires + length).reset_index()  # a bar may be stamped with its start
        if not self.track:
            return table
        table = table.merge(self.track.symbols().rename(columns={"origin": "last"}), "outer", "symbol")
        # In a large ledger, the rows of a forecast that is long past are not looked up.
        return table.assign(origin=table["origin"].fillna(table.pop("last").astype("M8[us]")))
