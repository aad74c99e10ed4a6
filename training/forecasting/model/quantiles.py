"""The quantiles that stand for a distribution. Arrays of them are [quantile, origin, step]."""

from functools import lru_cache
from math import erfc, sqrt
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from stagetune.training.forecasting.data.series import Floats

QUANTILES = (1, 5, 25, 50, 75, 95, 99)
MEDIAN = QUANTILES.index(50)
NORMAL_SCORES = np.array([NormalDist().inv_cdf(quantile / 100) for quantile in QUANTILES])
BANDS = {50: (2, 4), 90: (1, 5), 98: (0, 6)}
"""Each band's ends, as places in QUANTILES."""

_QUICKENING = 1.4  # how much faster the log slope of Student's t grows past its 99% quantile than before it
_STEEPEST = 1.2  # that growth with 3 degrees of freedom
_SIZE_QUICKENING = 0.3  # how much the log slope of a size's cube root grows with each fifth of the chance, on real bars
_LEAST_PARETO_INDEX = 1.5  # so the mean beyond the 99% quantile is at most three times it
_NODES = np.linspace(-4.5, 4.5, 61)  # normal scores
_NODE_WEIGHTS = np.exp(-(_NODES**2) / 2) / np.exp(-(_NODES**2) / 2).sum()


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
def even_scores(count: int) -> Floats:
    """The normal scores of so many evenly spaced levels."""
    return np.array([NormalDist().inv_cdf((level + 0.5) / count) for level in range(count)])


@lru_cache(maxsize=4)
def even_weights(count: int) -> Floats:
    """[level, quantile]: `between_quantiles` for each of those."""
    return np.array([between_quantiles(score) for score in even_scores(count)])


def closes_between(scores: Floats, weights: Floats, quantiles: Floats) -> Floats:
    """[origin, level, step], at these normal scores, of which `weights` are `between_quantiles`.

    Past the outermost quantiles a tail steepens like the Student's t that it is like up to them. A normal stays one.
    """
    values: Floats = np.einsum("pq,qhs->hps", weights, quantiles)
    ends = NORMAL_SCORES[-3:]
    for sign, own in ((-1, quantiles[2::-1]), (1, quantiles[-3:])):
        if (is_beyond := sign * scores > ends[-1]).any():
            inner, outer = (sign * np.diff(own, axis=0) / np.diff(ends)[:, None, None])[:, :, None]
            ratios = np.divide(outer, inner, out=np.ones(outer.shape), where=inner > 0).clip(1 + 1e-9)
            growth = np.minimum(_QUICKENING * np.log(ratios) / ((ends[2] - ends[0]) / 2), _STEEPEST)
            past = (sign * scores[is_beyond] - ends[-1])[:, None]
            curved = np.exp(growth * (ends[2] - ends[1]) / 2) * np.expm1(growth * past) / growth
            values[:, is_beyond] += sign * outer * (curved - past)
    return values


def sizes_between(scores: Floats, weights: Floats, quantiles: Floats, in_logs: NDArray[np.bool_] | bool) -> Floats:
    """The same for what is skewed and never negative. Its cube root is about normal, and unlike its log exists at zero.

    Past the outermost quantiles the root speeds up as the chance shrinks, up to a ceiling that keeps the mean finite.
    For the origins `in_logs`, whose size is a log ratio, so is the ratio's mean.
    """
    known = np.cbrt(quantiles).swapaxes(0, 1)
    below, above = (np.flatnonzero(sign * scores > NORMAL_SCORES[-1]) for sign in (-1, 1))
    weights, rarities = weights.copy(), _rarities(scores[above])
    for rows, (end, inner), own in ((below, (0, 1), _rarities(scores[below])), (above, (-1, -2), rarities)):
        gaps = np.expm1(_SIZE_QUICKENING * own / np.log(QUANTILES[1] / QUANTILES[0])) / _SIZE_QUICKENING
        weights[rows, end], weights[rows, inner] = 1 + gaps, -gaps
    roots = (weights @ known).clip(0)
    sizes: Floats = roots * roots * roots
    last, rise = quantiles[-1][:, None], rarities[:, None] / _LEAST_PARETO_INDEX
    ceilings = np.minimum(last * np.exp(rise), np.where(np.reshape(in_logs, (-1, 1, 1)), last + rise, np.inf))
    sizes[:, above] = np.minimum(sizes[:, above], ceilings)
    return sizes


def _rarities(scores: Floats) -> Floats:
    """The log of how many times less often each is passed than the outermost quantile."""
    return np.log([QUANTILES[0] / 100 / (erfc(abs(score) / sqrt(2)) / 2) for score in scores.tolist()])


def deviation(quantiles: Floats) -> Floats:
    """[origin, step]: the standard deviation of the distribution that they stand for."""
    distances, moments = quantiles - quantiles[MEDIAN], np.zeros((2, *quantiles.shape[1:]))
    for score, weight in zip(_NODES, _NODE_WEIGHTS, strict=True):
        values = closes_between(score[None], between_quantiles(score)[None], distances)[:, 0]
        moments += weight * values, weight * values * values
    deviations: Floats = np.sqrt((moments[1] - moments[0] ** 2).clip(0))
    return deviations


def for_steps(values: list[float], steps: int) -> Floats:
    return np.array(values)[np.minimum(np.arange(steps), len(values) - 1)]


def rounded(values: Floats) -> list[float]:
    return [float(f"{value:.5g}") for value in values]
