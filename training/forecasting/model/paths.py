"""Paths and whole bars for a forecast that is only quantiles of the close."""

from statistics import NormalDist

import numpy as np

from stagetune.training.engine.randomness import Ids, derive_seed, uniform
from stagetune.training.forecasting.data.series import CLOSE, Floats
from stagetune.training.forecasting.model.quantiles import between_quantiles


def paths_through(quantiles: Floats, count: int, seed: int, identities: Ids) -> Floats:
    """[history, path, step], from [quantile, history, step].

    At each step the paths are evenly spaced quantiles, so their mean and their bands are the forecast's whatever the
    seed. Random walks decide which path takes which, so that a path that is high tends to stay high.
    """
    scores = [NormalDist().inv_cdf((path + 0.5) / count) for path in range(count)]
    rungs = np.einsum("pq,qhs->hps", np.array([between_quantiles(score) for score in scores]), quantiles)
    draws = uniform(derive_seed(seed, "paths"), identities, rungs[0].size).reshape(rungs.shape).clip(1e-7)
    variances = np.diff(np.square(quantiles[-1] - quantiles[0]), prepend=0).clip(0)
    walks = np.cumsum(np.log(draws / (1 - draws)) * np.sqrt(variances)[:, None], 2)
    return np.take_along_axis(rungs, walks.argsort(1).argsort(1), 1)


def whole_bars(seen: Floats, closes: Floats) -> Floats:
    """[history, path, step, column]. A bar opens at the close before it, with the mean wicks and volume of `seen`."""
    opens = np.concatenate(
        [np.broadcast_to(seen[:, -1, CLOSE, None, None], closes[..., :1].shape), closes[..., :-1]], 2
    )
    bodies = seen[..., [0, CLOSE]]
    above, below = ((seen[..., 1] - bodies.max(2)).mean(1), (bodies.min(2) - seen[..., 2]).mean(1))
    highs = np.maximum(opens, closes) + above.clip(0)[:, None, None]
    lows = np.minimum(opens, closes) - below.clip(0)[:, None, None]
    traded = [np.broadcast_to(mean[:, None, None], closes.shape) for mean in seen[..., CLOSE + 1 :].mean(1).T]
    return np.stack([opens, highs, lows, closes, *traded], -1)
