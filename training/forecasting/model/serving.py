"""From a network's own forecast to the one that is served: calibrated, and blended with the volatility model."""

from collections.abc import Callable, Sequence

import numpy as np

from stagetune.training.forecasting.data.origins import typical_move
from stagetune.training.forecasting.data.series import CLOSE
from stagetune.training.forecasting.model.calibration import Calibration, stretched
from stagetune.training.forecasting.model.card import Card
from stagetune.training.forecasting.model.network import Distribution, History
from stagetune.training.forecasting.model.paths import paths_through, whole_bars
from stagetune.training.forecasting.model.targets import walk_spread


def serve(
    card: Card,
    ask: Callable[[], Distribution],
    batch: Sequence[History],
    known: Sequence[History],
    count: int,
    seed: int,
) -> Distribution:
    """`ask` runs the network on `batch`, which is the `known` histories cut to its lookback."""
    if card.blend is None or card.volatility is None:
        return _alone(ask(), batch, card.calibration)
    quantiles = card.volatility.after(known)
    if card.blend.uses_network:
        quantiles = card.blend.quantiles(quantiles, _alone(ask(), batch, card.calibration).quantiles)
    seen = np.stack([history.values for history in batch])
    floor = np.where(seen[..., CLOSE].min(1) > 0, 0, -np.inf)[:, None]
    closes = paths_through(quantiles, count, seed, np.array([history.identity for history in batch]))
    bars = whole_bars(seen, np.maximum(closes, floor[:, None]))
    return Distribution(np.maximum(quantiles, floor), np.maximum(bars, floor[:, None, None]))


def _alone(made: Distribution, batch: Sequence[History], calibration: Calibration | None) -> Distribution:
    """Spreads the paths in place. Their mean stays where it is."""
    paths, quantiles = made.samples, made.quantiles
    if calibration:
        closes = paths[..., CLOSE].copy()
        moves = np.array([typical_move(history.values[:, CLOSE]) for history in batch])
        quantiles = calibration.quantiles(closes, walk_spread(moves, closes.shape[2]))
        paths[..., : CLOSE + 1] += (stretched(closes, calibration.stretch_for(closes.shape[2])) - closes)[..., None]
    for place, history in enumerate(batch):
        paths[place][..., ~history.values.any(0)] = 0  # a series without volume has none in future
        if history.values[:, CLOSE].min() > 0:
            quantiles[:, place] = quantiles[:, place].clip(0)
    return Distribution(quantiles, paths)
