"""The forecast that is served: the volatility model's, moved towards the network's as far as that was seen to help."""

from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel

from stagetune.training.forecasting.data.histories import Histories
from stagetune.training.forecasting.data.series import Floats
from stagetune.training.forecasting.model.forecast import Forecast, Forecaster, price_floors
from stagetune.training.forecasting.model.quantiles import MEDIAN, for_steps
from stagetune.training.forecasting.model.targets import CLOSE_TARGET


class Blend(BaseModel):
    """Arrays of quantiles are [quantile, origin, step], in prices or in returns."""

    centre: float = 0
    """The network's weight in the median."""

    spread: float = 0
    """Its weight in each quantile's distance from the median."""

    width: list[float] = [1]
    """For each step, a factor on those distances, since a better median leaves smaller errors."""

    @property
    def uses_network(self) -> bool:
        return bool(self.centre or self.spread)

    def quantiles(self, volatility: Floats, network: Floats) -> Floats:
        median = volatility[MEDIAN] + self.centre * (network[MEDIAN] - volatility[MEDIAN])
        distances = (1 - self.spread) * _distances(volatility) + self.spread * _distances(network)
        quantiles: Floats = median + for_steps(self.width, median.shape[1]) * distances
        return quantiles


@dataclass(frozen=True)
class Blended:
    """With no weight, `upper` is not run."""

    lower: Forecaster
    upper: Forecaster
    blend: Blend
    lookback: int

    def forecast(self, histories: Histories) -> Forecast:
        closes = self.lower.forecast(histories).quantiles[CLOSE_TARGET]
        if self.blend.uses_network:
            closes = self.blend.quantiles(closes, self.upper.forecast(histories).quantiles[CLOSE_TARGET])
        return Forecast(histories, {CLOSE_TARGET: np.maximum(closes, price_floors(histories, self.lookback))})


def _distances(quantiles: Floats) -> Floats:
    distances: Floats = quantiles - quantiles[MEDIAN]
    return distances
