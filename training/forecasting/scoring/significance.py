"""The one test behind every verdict and the gate: is one forecaster's CRPS lower than another's on the same origins?"""

import math
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from stagetune.training.pipeline.bootstrap import probability_better
from stagetune.training.pipeline.scores import VERDICT_CONFIDENCE, Comparison

FEWEST_BLOCKS = 10
_MOST_BLOCKS = 40  # a long period has longer blocks instead, since volatility is remembered beyond a horizon


def compare_crps(
    ours: NDArray[np.float64], theirs: NDArray[np.float64], places: NDArray[np.int64], reach: int
) -> Comparison:
    """`places` are the origins' dates, as places in the calendar, and a horizon spans `reach` of them.

    Symbols move together, so each date counts once. Neighbouring dates share most of their future, so they are
    resampled in blocks of at least one horizon.
    """
    dates, date_of, counts = np.unique(places, return_inverse=True, return_counts=True)
    our_means, their_means = (np.bincount(date_of, crps) / counts for crps in (ours, theirs))
    lead = their_means - our_means
    change = -lead.mean() / their_means.mean() if their_means.any() else 0.0
    size = f"CRPS is {abs(change):.1%} {'lower' if change < 0 else 'higher'}" if change else "CRPS is the same"
    size += f" on {len(places):,} forecasts from {len(dates):,} dates"

    span = int(dates[-1] - dates[0]) + 1
    block_count = max(1, min(_MOST_BLOCKS, span // reach))
    _, block_of = np.unique((dates - dates[0]) * block_count // span, return_inverse=True)
    blocks = np.stack([np.bincount(block_of, lead), np.bincount(block_of)], 1).astype(np.float64)
    if len(blocks) < FEWEST_BLOCKS:
        advice = (
            "raise validate.origins"
            if block_count >= FEWEST_BLOCKS
            else "lengthen data.split.test or lower data.horizon"
        )
        return Comparison(
            probability=None,
            detail=f"{size}, but they make only {len(blocks)} of the {FEWEST_BLOCKS} blocks of one horizon "
            f"that a test needs; {advice}.",
        )
    mean, widening = lead.mean(), _widening(len(blocks), span / block_count, reach)
    probability = probability_better(blocks, lambda totals: mean + widening * (totals[0] / totals[1] - mean))
    return Comparison(probability=probability, detail=f"{size}, resampled in {len(blocks)} blocks.")


def _widening(blocks: int, length: float, reach: int) -> float:
    """How much a block bootstrap understates the uncertainty. Uncorrected, it passes 10 to 15% of ties."""
    overlap = 1 / (1 - (reach**2 - 1) / (3 * reach * length))  # forecasts near a block's end share the next one's bars
    z = NormalDist().inv_cdf(VERDICT_CONFIDENCE)
    student = 1 + (z**2 + 1) / (4 * (blocks - 1))  # t over z, to first order
    return student * math.sqrt(overlap * blocks / (blocks - 1))
