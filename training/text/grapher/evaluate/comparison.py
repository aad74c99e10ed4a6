"""The paired test of relation F1, by sentence."""

from pathlib import Path

import numpy as np

from stagetune.training.pipeline.scores import Comparison
from stagetune.training.text.grapher.evaluate.scoring import Counts
from stagetune.training.text.significance import PairedTest

COUNTS_FILE = "relation_counts.npy"
"""Correct, predicted and gold relations, a row for each held-out sentence."""

compare_counts = PairedTest(
    "Relation F1",
    lambda totals: Counts(*totals).f1,
    "sentences with a relation",
    fewest=10,
    count=lambda counts: int(np.count_nonzero(counts[:, 2])),
).compare


def compare_folders(challenger: Path, incumbent: Path) -> Comparison:
    return compare_counts(np.load(challenger / COUNTS_FILE), np.load(incumbent / COUNTS_FILE))
