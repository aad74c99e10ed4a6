"""The quantiles that stand for a distribution. Arrays of them are [quantile, origin, step]."""

from functools import lru_cache
from statistics import NormalDist

import numpy as np

from stagetune.training.forecasting.data.series import Floats

QUANTILES = (1, 5, 25, 50, 75, 95, 99)
MEDIAN = QUANTILES.index(50)
NORMAL_SCORES = np.array([NormalDist().inv_cdf(quantile / 100) for quantile in QUANTILES])
BANDS = {50: (2, 4), 90: (1, 5), 98: (0, 6)}
"""Each band's ends, as places in QUANTILES."""

_LEVELS_FOR_A_DEVIATION = 1000


def quantile_columns(prefix: str = "close") -> list[str]:
    return [f"{prefix}_q{quantile:02}" for quantile in QUANTILES]


def quantile_column(prefix: str, level: float) -> str:
    """Such as `close_q10` for 0.1, and `close_q02.5` for 0.025."""
    return f"{prefix}_q{100 * level:09.6f}".rstrip("0").removesuffix(".")


def between_quantiles(score: float) -> Floats:
    """Weights on QUANTILES that give the quantile at another normal score. They are exact for a normal."""
    below = int(np.clip(np.searchsorted(NORMAL_SCORES, score) - 1, 0, len(QUANTILES) - 2))
    share = (score - NORMAL_SCORES[below]) / (NORMAL_SCORES[below + 1] - NORMAL_SCORES[below])
    weights = np.zeros(len(QUANTILES))
    weights[below : below + 2] = 1 - share, share
    return weights


@lru_cache(maxsize=4)
def even_weights(count: int) -> Floats:
    """[level, quantile]: the same for so many evenly spaced levels."""
    return np.array([between_quantiles(NormalDist().inv_cdf((level + 0.5) / count)) for level in range(count)])


def sizes_between(weights: Floats, quantiles: Floats) -> Floats:
    """For what is skewed and never negative. Its cube root is about normal, and unlike its log exists at zero."""
    roots = np.einsum("...q,qhs->...hs", weights, np.cbrt(quantiles)).clip(0)
    sizes: Floats = roots * roots * roots
    return sizes


def deviation(quantiles: Floats) -> Floats:
    """[origin, step]: the standard deviation of the distribution that they stand for."""
    covariance = np.cov(even_weights(_LEVELS_FOR_A_DEVIATION).T, bias=True)
    distances = quantiles - quantiles[MEDIAN]
    deviations: Floats = np.sqrt(np.einsum("qhs,qr,rhs->hs", distances, covariance, distances).clip(0))
    return deviations


def for_steps(values: list[float], steps: int) -> Floats:
    return np.array(values)[np.minimum(np.arange(steps), len(values) - 1)]


def rounded(values: Floats) -> list[float]:
    return [float(f"{value:.5g}") for value in values]
