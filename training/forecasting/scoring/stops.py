"""The chance of touching a stop, as read from a forecast's paths, against how often it was touched.

Each origin has two stops, above and below its close, a random walk's standard deviation of the horizon away.
"""

from statistics import NormalDist

import numpy as np

from stagetune.training.forecasting.data.histories import Histories
from stagetune.training.forecasting.data.series import HIGH, LOW, Floats
from stagetune.training.forecasting.model.forecast import Forecast
from stagetune.training.forecasting.model.paths import DEALT_PATHS, Alone
from stagetune.training.forecasting.model.targets import trailing_volatility

_WALKS_CHANCE = 2 * NormalDist().cdf(-1)  # by reflection: twice the chance of ending beyond the stop


def stop_distances(histories: Histories, lookback: int) -> Floats:
    """For each history, as a return."""
    distances = np.empty(len(histories))
    for series, places in histories.by_series():
        distances[places] = trailing_volatility(series, histories.rows[places], lookback) * np.sqrt(histories.steps)
    return distances


def stop_chances(forecast: Forecast, distances: Floats, seed: int, lookback: int) -> Floats:
    """[history, side]: the share of the paths that touch it."""
    chances, lasts = np.empty((len(distances), 2)), forecast.histories.last_closes
    for places, bars in forecast.paths(Alone(DEALT_PATHS, seed), lookback):
        chances[places] = _touching(bars[..., HIGH], bars[..., LOW], lasts[places], distances[places])
    return chances


def stop_scores(histories: Histories, distances: Floats, chances: Floats) -> tuple[dict[str, float], dict[str, float]]:
    """The forecast's, and a random walk's. Empty if no origin has a stop, for want of returns."""
    if not (known := distances > 0).any():
        return {}, {}
    highs, lows = histories.outcomes(lambda series: series.high), histories.outcomes(lambda series: series.low)
    touched = _touching(highs[:, None], lows[:, None], histories.last_closes, distances)[known]

    def scores(forecast: Floats | float) -> dict[str, float]:
        return {
            "stop_chance": float(np.mean(forecast)),
            "stop_touched": float(touched.mean()),
            "stop_brier": float(np.square(forecast - touched).mean()),
        }

    return scores(chances[known]), scores(_WALKS_CHANCE)


def _touching(highs: Floats, lows: Floats, lasts: Floats, distances: Floats) -> Floats:
    """[history, side], from [history, path, step]."""
    above, below = ((lasts * (1 + sign * distances))[:, None] for sign in (1, -1))
    return np.column_stack([(highs.max(2) >= above).mean(1), (lows.min(2) <= below).mean(1)])
