"""The one significance test: a paired bootstrap, in blocks where neighbours are not independent."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

RESAMPLES = 2000

Totals = NDArray[np.float64]


def probability_better(rows: NDArray[np.float64], advantage: Callable[[Totals], float], block: int = 1) -> float:
    """The share of resamples in which the first model is ahead; a tie counts half.

    `rows` holds both models' additive statistics, one row per unit (a date, a sentence), in order. Each resample
    draws runs of `block` neighbouring rows, wrapping round, and `advantage` turns their column totals into a number
    that is positive when the first model is the better one.
    """
    count = len(rows)
    rng = np.random.default_rng(0)
    wins = 0.0
    for _ in range(RESAMPLES):
        starts = rng.integers(count, size=-(-count // block))
        drawn = ((starts[:, None] + np.arange(block)).ravel() % count)[:count]
        lead = advantage(np.bincount(drawn, minlength=count) @ rows)
        wins += 1.0 if lead > 0 else 0.5 if lead == 0 else 0.0
    return wins / RESAMPLES
