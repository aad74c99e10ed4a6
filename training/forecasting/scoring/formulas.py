"""Scores of forecasts, a row at a time. `quantiles` maps each level that is known, in percent, to its values."""

from collections.abc import Iterator, Mapping
from statistics import NormalDist

import numpy as np
import pandas as pd

from stagetune.training.engine.randomness import Ids
from stagetune.training.forecasting.data.series import Floats
from stagetune.training.forecasting.model.quantiles import BANDS, QUANTILES, between_quantiles

PINBALL_QUANTILES = (5, 25, 50, 75, 95)
BREACHES = {"below_01": 1, "below_05": 5, "above_95": 95, "above_99": 99}
_FEWEST_SYMBOLS = 5  # on one date, for a correlation across them
_CRPS_SCORES = np.linspace(-3.6, 3.6, 25)  # in standard deviations of a normal


def pinball(quantiles: Mapping[int, Floats], outcomes: Floats) -> Floats:
    losses = (_loss(quantiles[level], outcomes, level / 100) for level in PINBALL_QUANTILES)
    return sum(losses, np.zeros(outcomes.shape)) / len(PINBALL_QUANTILES)


def _loss(quantile: Floats, outcomes: Floats, level: float) -> Floats:
    errors = outcomes - quantile
    loss: Floats = np.maximum(level * errors, (level - 1) * errors)
    return loss


def row_scores(quantiles: Mapping[int, Floats], outcomes: Floats) -> Iterator[tuple[str, np.ndarray]]:
    """Those that the known levels allow."""
    if quantiles.keys() >= set(PINBALL_QUANTILES):
        yield "pinball", pinball(quantiles, outcomes)
    if quantiles.keys() >= set(QUANTILES):
        yield "crps", _crps(quantiles, outcomes)
    yield "mae", np.abs(outcomes - quantiles[50])
    for band, places in BANDS.items():
        low, high = (QUANTILES[place] for place in places)
        if low in quantiles and high in quantiles:
            yield f"coverage_{band}", (quantiles[low] <= outcomes) & (outcomes <= quantiles[high])
    for name, level in BREACHES.items():
        if level in quantiles:
            yield name, outcomes < quantiles[level] if level < 50 else outcomes > quantiles[level]


def _crps(quantiles: Mapping[int, Floats], outcomes: Floats) -> Floats:
    """Twice the pinball loss, averaged over every level."""
    weights = np.exp(-(_CRPS_SCORES**2) / 2)
    crps = np.zeros(len(outcomes))
    for score, weight in zip(_CRPS_SCORES, 2 * weights / weights.sum(), strict=True):
        shares = zip(between_quantiles(score), QUANTILES, strict=True)
        quantile = np.asarray(sum(share * quantiles[level] for share, level in shares if share))
        crps += weight * _loss(quantile, outcomes, NormalDist().cdf(score))
    return crps


def hits(forecasts: Floats, outcomes: Floats) -> Floats:
    """1 where the direction was right, and a half for a forecast of no change. 0 where the outcome did not move."""
    right: Floats = (outcomes != 0) * (1 + np.sign(forecasts * outcomes)) / 2
    return right


def correlations(forecasts: Floats, outcomes: Floats, dates: Ids) -> pd.DataFrame | None:
    """`ic` and `rank_ic` for each date that has enough symbols. Forecasts that are all alike get 0."""
    wide = np.bincount(dates)[dates] >= _FEWEST_SYMBOLS
    if not wide.any():
        return None
    pairs = pd.DataFrame({"forecast": forecasts[wide], "outcome": outcomes[wide]}, dates[wide])

    def by_date(pairs: pd.DataFrame) -> pd.Series:
        centred = pairs - pairs.groupby(level=0).transform("mean")
        sizes = np.sqrt(centred.pow(2).groupby(level=0).sum().prod(axis=1))
        return (centred.prod(axis=1).groupby(level=0).sum() / sizes).fillna(0)

    return pd.DataFrame({"ic": by_date(pairs), "rank_ic": by_date(pairs.groupby(level=0).rank())})
