"""Paths that agree with a forecast's quantiles. Arrays of them are [history, path, step]."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from stagetune.training.engine.randomness import derive_seed, uniform
from stagetune.training.forecasting.data.histories import Histories
from stagetune.training.forecasting.data.series import CLOSE, Floats, Rows
from stagetune.training.forecasting.model.quantiles import closes_between, even_scores, even_weights

Number = TypeVar("Number", bound=np.generic)

DEALT_PATHS = 200
"""By default: two of them lie beyond each 1% quantile."""

SAMPLED_PATHS = 20
"""By default, where each costs a run of the backbone."""

_AGES = 2**20


class Draws(NamedTuple):
    """The chance in a set of paths."""

    shocks: Floats
    """Only their order counts, once they are summed over the steps."""

    ages: Rows
    """Of the recent bar that each coming one takes after, in bars before the origin. Past the oldest, they wrap."""


class Dealer(Protocol):
    @property
    def count(self) -> int: ...

    def draws(self, histories: Histories) -> Draws: ...


@dataclass(frozen=True)
class Alone:
    """Each history's draws are its own."""

    count: int
    seed: int

    def draws(self, histories: Histories) -> Draws:
        identities, steps = np.array([history.identity for history in histories]), histories.steps
        levels = uniform(derive_seed(self.seed, "paths"), identities, self.count * steps).clip(1e-7)
        starts = (_AGES * uniform(derive_seed(self.seed, "candles"), identities, self.count)).astype(np.int64)
        shocks = np.log(levels / (1 - levels)).astype(np.float64).reshape(-1, self.count, steps)
        return Draws(shocks, starts[..., None] - np.arange(steps))


def paths_through(quantiles: Floats, shocks: Floats) -> Floats:
    """The closes, from [quantile, history, step].

    At each step the paths are evenly spaced quantiles, so their mean and their bands are the forecast's whatever the
    shocks. Walks of those decide which path takes which, so that a path that is high tends to stay high.
    """
    rungs = closes_between(even_scores(shocks.shape[1]), even_weights(shocks.shape[1]), quantiles)
    variances = np.diff(np.square(quantiles[-1] - quantiles[0]), prepend=0).clip(0)
    walks = np.cumsum(shocks.swapaxes(1, 2) * np.sqrt(variances)[..., None], 1)
    return dealt(rungs.swapaxes(1, 2), walks).swapaxes(1, 2)


def dealt(rungs: NDArray[Number], scores: Floats) -> NDArray[Number]:
    """Along the last axis: the path with the lowest score takes the first rung, and so on."""
    places, values = scores.argsort(), np.empty(scores.size, rungs.dtype)
    places += np.arange(0, scores.size, scores.shape[-1]).reshape(*scores.shape[:-1], 1)
    values[places] = rungs
    return values.reshape(scores.shape)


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
