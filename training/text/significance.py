"""The paired test of the text recipes: two models on the same held-out samples."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stagetune.training.pipeline.bootstrap import Totals, probability_better
from stagetune.training.pipeline.scores import Comparison

Statistics = NDArray[np.float64]
"""A row for each held-out sample, of numbers that can be added up."""


@dataclass(frozen=True)
class PairedTest:
    label: str

    score: Callable[[Totals], float]
    """The metric, from the column totals of one model's statistics."""

    unit: str
    """What is counted, in the plural."""

    fewest: int
    count: Callable[[Statistics], int] = len
    format: str = ".1f"
    higher_is_better: bool = True

    in_blocks: bool = False
    """For samples that are like their neighbours."""

    def compare(self, first: Statistics, second: Statistics) -> Comparison:
        ours, theirs = (format(self.score(each.sum(0)), self.format) for each in (first, second))
        detail = f"{self.label} {ours} against {theirs} on {self.count(first):,} {self.unit}"
        if self.count(first) < self.fewest:
            return Comparison(probability=None, detail=f"{detail}; a test needs {self.fewest}, so hold out more.")
        probability = 0.5 if np.array_equal(first, second) else self._probability(first, second)  # rounding is no lead
        return Comparison(probability=probability, detail=f"{detail}; ahead in {probability:.1%} of paired resamples.")

    def _probability(self, first: Statistics, second: Statistics) -> float:
        width, sign = first.shape[1], 1 if self.higher_is_better else -1
        return probability_better(
            np.hstack([first, second]),
            lambda both: sign * (self.score(both[:width]) - self.score(both[width:])),
            block=round(len(first) ** (1 / 3)) if self.in_blocks else 1,
        )
