"""A forecast, and what makes one: the naive baseline, the statistical model, a network, or a blend of two."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import wraps
from statistics import NormalDist
from typing import TYPE_CHECKING, Protocol, TypeVar

import numpy as np

from stagetune.training.forecasting.data.histories import Histories
from stagetune.training.forecasting.data.series import CLOSE, Floats, Rows
from stagetune.training.forecasting.model.paths import paths_through, whole_bars
from stagetune.training.forecasting.model.quantiles import QUANTILES, between_quantiles
from stagetune.training.forecasting.model.targets import CLOSE_TARGET, TARGETS, Target

if TYPE_CHECKING:
    import pandas as pd

Owner = TypeVar("Owner")
Made = TypeVar("Made")


@dataclass(frozen=True)
class Forecast:
    histories: Histories

    quantiles: Mapping[Target, Floats]
    """[quantile, history, step], at each of QUANTILES."""

    samples: Floats | None = None
    """[history, path, step, column]: a network's own bars."""

    def __getitem__(self, places: Rows) -> "Forecast":
        quantiles = {target: values[:, places] for target, values in self.quantiles.items()}
        return Forecast(self.histories[places], quantiles, None if self.samples is None else self.samples[places])

    def quantile(self, level: float, target: Target = CLOSE_TARGET) -> Floats:
        """[history, step], at any level between 0 and 1."""
        values: Floats = np.tensordot(between_quantiles(NormalDist().inv_cdf(level)), self.quantiles[target], 1)
        return values

    def references(self, target: Target, lookback: int) -> Floats:
        """[history, 1]: what `Target.scored` measures against."""
        references = np.empty((len(self.histories), 1))
        for series, places in self.histories.by_series():
            references[places, 0] = target.reference(series, self.histories.rows[places], lookback)
        return references

    def paths(self, count: int, seed: int, lookback: int) -> Floats:
        """[history, path, step, column]: whole bars that agree with the quantiles, unless it has samples."""
        if self.samples is not None:
            return self.samples
        identities = np.array([history.identity for history in self.histories])
        closes = paths_through(self.quantiles[CLOSE_TARGET], count, seed, identities)
        floors = price_floors(self.histories, lookback)[:, None]
        seen = np.stack([history.values[-lookback:] for history in self.histories])
        bars: Floats = np.maximum(whole_bars(seen, np.maximum(closes, floors)), floors[..., None])
        return bars

    def table(self) -> "pd.DataFrame":
        """A row for each history and step."""
        import pandas as pd

        histories, steps = self.histories, self.histories.steps
        columns = {
            "symbol": np.repeat(histories.symbols, steps),
            "timestamp": histories.future.ravel(),
            "origin": np.repeat(histories.origins, steps),
            "step": np.tile(np.arange(1, steps + 1), len(histories)),
            "last_close": np.repeat(histories.last_closes, steps),
        }
        for target, quantiles in self.quantiles.items():
            columns |= {
                f"{target.name}_q{level:02}": quantiles[QUANTILES.index(level)].ravel() for level in target.levels
            }
        return pd.DataFrame(columns)


class Forecaster(Protocol):
    def forecast(self, histories: Histories) -> Forecast: ...


def once(method: Callable[[Owner, Histories], Made]) -> Callable[[Owner, Histories], Made]:
    """For costly work that several forecasters build on, such as a network's pass under its blend."""

    @wraps(method)
    def remembered(owner: Owner, histories: Histories) -> Made:
        if (key := (id(owner), method)) not in histories.made:
            histories.made[key] = owner, method(owner, histories)  # the owner is kept, so that its id stays its own
        made: Made = histories.made[key][1]
        return made

    return remembered


@dataclass(frozen=True)
class Naive:
    """Each target's baseline, from the lookback alone."""

    lookback: int
    targets: tuple[Target, ...] = tuple(TARGETS.values())

    def forecast(self, histories: Histories) -> Forecast:
        made = {target: np.empty((len(QUANTILES), *histories.future.shape)) for target in self.targets}
        for series, places in histories.by_series():
            for target, quantiles in made.items():
                quantiles[:, places] = target.naive(series, histories.rows[places], self.lookback, histories.steps)
        return Forecast(histories, made)


def price_floors(histories: Histories, lookback: int) -> Floats:
    """[history, 1]: prices that have stayed above zero are not forecast below it."""
    is_positive = np.array([history.values[-lookback:, CLOSE].min() > 0 for history in histories])
    return np.where(is_positive, 0, -np.inf)[:, None]
