"""One forecast, moved towards another as far as that was seen to help."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from pydantic import BaseModel

from stagetune.training.forecasting.data.histories import Histories
from stagetune.training.forecasting.data.series import Floats
from stagetune.training.forecasting.model.forecast import Forecast, Forecaster, once, price_floors
from stagetune.training.forecasting.model.quantiles import MEDIAN, for_steps
from stagetune.training.forecasting.model.targets import CLOSE_TARGET


class Blend(BaseModel):
    centre: float = 0
    """The upper forecast's weight in the median."""

    spread: float = 0
    """Its weight in each quantile's distance from the median."""

    width: list[float] = [1]
    """For each step, a factor on those distances, since a better median leaves smaller errors."""

    @property
    def has_weight(self) -> bool:
        return bool(self.centre or self.spread)

    def quantiles(self, lower: Floats, upper: Floats) -> Floats:
        median = lower[MEDIAN] + self.centre * (upper[MEDIAN] - lower[MEDIAN])
        distances = (1 - self.spread) * (lower - lower[MEDIAN]) + self.spread * (upper - upper[MEDIAN])
        quantiles: Floats = median + for_steps(self.width, median.shape[1]) * distances
        return quantiles


@dataclass(frozen=True)
class Blended:
    """On the scale of each target's loss. With no weight, `upper` is not run."""

    lower: Forecaster
    upper: Forecaster | None

    blends: Mapping[str, Blend]
    """By target."""

    lookback: int

    @once
    def forecast(self, histories: Histories) -> Forecast:
        lower = self.lower.forecast(histories)
        made = dict(lower.quantiles)
        for target, own in lower.quantiles.items():
            if self.upper and (blend := self.blends.get(target.name, Blend())).has_weight:
                upper = self.upper.forecast(histories).quantiles[target]
                if target is CLOSE_TARGET:  # prices will do, also those that have no returns
                    made[target] = blend.quantiles(own, upper)
                else:
                    floors = lower.references(target, self.lookback)
                    logs = blend.quantiles(target.scored(own, floors), target.scored(upper, floors))
                    made[target] = np.where(floors > 0, target.unscored(logs, floors), own)
        made[CLOSE_TARGET] = np.maximum(made[CLOSE_TARGET], price_floors(histories, self.lookback))
        return Forecast(histories, made)


@dataclass(frozen=True)
class Completed:
    """A forecast, with the targets that it lacks taken from another."""

    first: Forecaster
    rest: Forecaster

    def forecast(self, histories: Histories) -> Forecast:
        first = self.first.forecast(histories)
        return replace(first, quantiles={**self.rest.forecast(histories).quantiles, **first.quantiles})
