"""The paired test of relation F1, by sentence."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from stagetune.training.pipeline.bootstrap import probability_better
from stagetune.training.pipeline.scores import Comparison
from stagetune.training.text.grapher.evaluate.scoring import Counts

COUNTS_FILE = "relation_counts.npy"
"""Correct, predicted and gold relations, a row for each held-out sentence."""

_FEWEST_SENTENCES = 10


def compare_counts(first: NDArray[np.float64], second: NDArray[np.float64]) -> Comparison:
    informative = int(np.count_nonzero(first[:, 2]))
    if informative < _FEWEST_SENTENCES:
        detail = f"Only {informative} held-out sentences have a relation, and a test needs {_FEWEST_SENTENCES}."
        return Comparison(probability=None, detail=detail)
    rows = np.hstack([first, second])
    probability = probability_better(rows, lambda totals: Counts(*totals[:3]).f1 - Counts(*totals[3:]).f1)
    ours, theirs = (Counts(*counts.sum(0)).f1 for counts in (first, second))
    return Comparison(
        probability=probability,
        detail=f"Relation F1 is {ours:.1f} against {theirs:.1f}, "
        f"and ahead in {probability:.0%} of resamples of the {len(rows):,} held-out sentences.",
    )


def compare_folders(challenger: Path, incumbent: Path) -> Comparison:
    return compare_counts(np.load(challenger / COUNTS_FILE), np.load(incumbent / COUNTS_FILE))
