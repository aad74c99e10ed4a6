"""The quantiles that stand for a distribution. Arrays of them are [quantile, origin, step]."""

from statistics import NormalDist

import numpy as np

from stagetune.training.forecasting.data.series import Floats

QUANTILES = (1, 5, 25, 50, 75, 95, 99)
MEDIAN = QUANTILES.index(50)
NORMAL_SCORES = np.array([NormalDist().inv_cdf(quantile / 100) for quantile in QUANTILES])
BANDS = {50: (2, 4), 90: (1, 5), 98: (0, 6)}
"""Each band's ends, as places in QUANTILES."""


def quantile_columns(prefix: str = "close") -> list[str]:
    return [f"{prefix}_q{quantile:02}" for quantile in QUANTILES]


def between_quantiles(score: float) -> Floats:
    """Weights on QUANTILES that give the quantile at another normal score. They are exact for a normal."""
    below = int(np.clip(np.searchsorted(NORMAL_SCORES, score) - 1, 0, len(QUANTILES) - 2))
    share = (score - NORMAL_SCORES[below]) / (NORMAL_SCORES[below + 1] - NORMAL_SCORES[below])
    weights = np.zeros(len(QUANTILES))
    weights[below : below + 2] = 1 - share, share
    return weights


def for_steps(values: list[float], steps: int) -> Floats:
    return np.array(values)[np.minimum(np.arange(steps), len(values) - 1)]


def rounded(values: Floats) -> list[float]:
    return [float(f"{value:.5g}") for value in values]
