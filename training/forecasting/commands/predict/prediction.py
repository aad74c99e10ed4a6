"""A forecast with its bars, and the tables that `predict` writes of them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from stagetune.training.forecasting.data.histories import Histories
from stagetune.training.forecasting.data.series import CLOSE, COLUMNS, HIGH, LOW, PRICES, Floats, Rows
from stagetune.training.forecasting.model.forecast import Forecast, Forecaster, price_floors
from stagetune.training.forecasting.model.joint import Joint
from stagetune.training.forecasting.model.quantiles import QUANTILES, deviation, quantile_column, quantile_columns
from stagetune.training.forecasting.model.stand_ins import FEWEST_SESSIONS
from stagetune.training.forecasting.model.targets import CLOSE_TARGET, RANGE_TARGET, Target

QUANTILE_COLUMNS = quantile_columns()
_FIRST_COLUMNS = ["symbol", "timestamp", *COLUMNS, *QUANTILE_COLUMNS[1:-1], QUANTILE_COLUMNS[0], QUANTILE_COLUMNS[-1]]
_FIRST_COLUMNS += ["origin", "step", "last_close", "version", "flags"]


@dataclass(frozen=True)
class Prediction:
    forecast: Forecast
    table: pd.DataFrame
    paths: pd.DataFrame | None

    further: list[str]
    """The table's columns that only the option `quantiles` put there."""


@dataclass(frozen=True)
class PathOptions:
    count: int
    seed: int
    lookback: int
    are_kept: bool


@dataclass(frozen=True)
class ForecastBars:
    """Bars are [history, path, step, column]."""

    forecast: Forecast
    lookback: int
    means: Floats
    paths: Floats | None

    notes: list[str]

    @classmethod
    def make(
        cls,
        forecaster: Forecaster,
        histories: Histories,
        batches: Iterable[list[int]],
        wanted: PathOptions,
        moments: Sequence[Rows] = (),
    ) -> Self:
        """`moments` are the places whose paths are joint, where that is not all of them."""
        quantiles: dict[Target, Floats] = defaultdict(lambda: np.empty((len(QUANTILES), *histories.future.shape)))
        means = np.empty((len(histories), 1, histories.steps, len(COLUMNS)))
        paths = np.empty((len(histories), wanted.count, *means.shape[2:])) if wanted.are_kept else None
        signal, are_sampled = np.full(histories.future.shape, np.nan), False

        def keep(places: Rows, bars: Floats) -> None:
            means[places] = bars.mean(1, keepdims=True)
            if paths is not None:
                paths[places] = bars

        for batch in map(np.array, batches):
            made = forecaster.forecast(histories[batch])
            are_sampled, signal[batch] = made.samples is not None, np.nan if made.signal is None else made.signal
            for target, values in made.quantiles.items():
                quantiles[target][:, batch] = values
            if made.samples is not None:
                keep(batch, made.samples)
        forecast, groups = Forecast(histories, dict(quantiles), signal=signal), 0
        for moment in () if are_sampled else moments or [np.arange(len(histories))]:
            joint = Joint((own := forecast[moment]).histories, wanted.count, wanted.seed)
            groups = joint.groups
            for places, bars in own.paths(joint, wanted.lookback):
                keep(moment[places], bars)
        if RANGE_TARGET in quantiles:
            quantiles[RANGE_TARGET][:, price_floors(histories, wanted.lookback)[:, 0] < 0] = np.nan
        notes = _not_joint(groups, are_sampled) if wanted.are_kept and len(histories) > 1 else []
        return cls(forecast, wanted.lookback, means, paths, notes)

    def prediction(
        self, version: int | None, flags: Iterable[Sequence[str]], levels: Sequence[float], repair: bool
    ) -> Prediction:
        """`flags` are for each history, and `levels` are those of further quantiles."""
        forecast, histories = self.forecast, self.forecast.histories
        standard, means = forecast.table(), _bar_table(histories, self.means, repair)
        columns = {
            **dict(standard.items()),
            **{name: means[name] for name in COLUMNS},
            "version": pd.Series(version, standard.index, "Int64"),
            "flags": np.repeat([" ".join(own) for own in flags], histories.steps),
            "volatility": self._volatility().ravel(),
        }
        further = {
            name: forecast.quantile(level, target, self.lookback).ravel()
            for target in forecast.quantiles
            for level in levels
            if (name := quantile_column(target.name, level)) not in columns
        }
        table = pd.DataFrame({name: columns[name] for name in _FIRST_COLUMNS} | columns | further)
        table.attrs = {**means.attrs, "notes": self.notes}
        paths = None if self.paths is None else _bar_table(histories, self.paths, repair)
        return Prediction(forecast, table, paths, list(further))

    def _volatility(self) -> Floats:
        """[history, step]: of the return since the origin. Prices at or below zero have no returns."""
        histories = self.forecast.histories
        lasts = np.where(price_floors(histories, self.lookback) < 0, np.nan, histories.last_closes[:, None])
        return deviation(self.forecast.quantiles[CLOSE_TARGET]) / lasts


def _not_joint(groups: int, are_sampled: bool) -> list[str]:
    if are_sampled:
        return ["The network's own paths are not joint: each symbol's are sampled alone, so do not add them up."]
    note = (
        f"The paths are not joint across all symbols, but in {groups} separate groups. Symbols move together only"
        f" if they have one bar size, all or none have a time zone, and one has over {FEWEST_SESSIONS} bars."
    )
    return [note] if groups > 1 else []


def _bar_table(histories: Histories, bars: Floats, repair: bool) -> pd.DataFrame:
    """It takes the bars over, and repairs them in place."""
    _, count, steps, _ = bars.shape
    rows = bars.reshape(-1, len(COLUMNS))
    repaired = _repair(rows) if repair else 0
    table = pd.DataFrame(rows, columns=COLUMNS, copy=False)
    table.insert(0, "symbol", np.repeat(np.array(histories.symbols, object), count * steps))
    table.insert(1, "path", np.tile(np.repeat(np.arange(count), steps), len(histories)))
    table.insert(2, "timestamp", np.tile(histories.future, count).ravel())
    table["origin"] = np.repeat(histories.origins, count * steps)
    table["step"] = np.tile(np.arange(1, steps + 1), len(histories) * count)
    table.attrs["repaired_bars"] = repaired
    return table


def _repair(rows: Floats) -> int:
    """The open and the close stand; the high and the low make room for them. Returns how many bars it changed."""
    highs, lows, traded = rows[:, PRICES].max(1), rows[:, PRICES].min(1), rows[:, CLOSE + 1 :]
    count = np.count_nonzero((rows[:, HIGH] < highs) | (rows[:, LOW] > lows) | (traded < 0).any(1))
    rows[:, HIGH], rows[:, LOW], traded[:] = highs, lows, traded.clip(0)
    return int(count)
