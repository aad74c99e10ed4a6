"""Paths that agree with a forecast's quantiles. Arrays of them are [history, path, step]."""

import numpy as np

from stagetune.training.engine.randomness import Ids, derive_seed, uniform
from stagetune.training.forecasting.data.series import CLOSE, Floats, Rows
from stagetune.training.forecasting.model.quantiles import even_weights

DEALT_PATHS = 200
"""By default: two of them lie beyond each 1% quantile."""

SAMPLED_PATHS = 20
"""By default, where each costs a run of the backbone."""


def paths_through(quantiles: Floats, count: int, seed: int, identities: Ids) -> Floats:
    """The closes, from [quantile, history, step].

    At each step the paths are evenly spaced quantiles, so their mean and their bands are the forecast's whatever the
    seed. Random walks decide which path takes which, so that a path that is high tends to stay high.
    """
    rungs = np.einsum("pq,qhs->hps", even_weights(count), quantiles)
    draws = uniform(derive_seed(seed, "paths"), identities, rungs[0].size).reshape(rungs.shape).clip(1e-7)
    variances = np.diff(np.square(quantiles[-1] - quantiles[0]), prepend=0).clip(0)
    walks = np.cumsum(np.log(draws / (1 - draws)) * np.sqrt(variances)[:, None], 2)
    return dealt(rungs, walks)


def dealt(rungs: Floats, scores: Floats) -> Floats:
    """The path with the lowest score takes the first rung, and so on."""
    return np.take_along_axis(rungs, ranks_of(scores), 1)


def ranks_of(scores: Floats) -> Rows:
    ranks = np.empty(scores.shape, np.int64)
    np.put_along_axis(ranks, scores.argsort(1), np.arange(scores.shape[1])[:, None], 1)
    return ranks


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
