"""The one paired test behind every verdict and interval, the gate and a blend's weights: a bootstrap in blocks.

Both models are scored on the same rows, and the rows are resampled. The chance that the first is the better one is the
share of resamples in which it is ahead. Neighbouring rows that are not independent are drawn together.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from statistics import NormalDist

import numpy as np
from numpy.typing import NDArray

from stagetune.training.pipeline.scores import VERDICT_CONFIDENCE, Comparison
from stagetune.training.pipeline.wording import in_words

Floats = NDArray[np.float64]

Statistics = Floats
"""A row for each held-out sample, of numbers that can be added up."""

Totals = Floats
"""The column totals of statistics."""

RESAMPLES = 2000
FEWEST_BLOCKS = 10
_MOST_BLOCKS = 40  # a long period has longer blocks instead, since volatility is remembered beyond a horizon
_ROUNDING = 1e-6  # one forecast, computed twice or read back from CSV, must not beat itself
_PLAUSIBLE = 2  # standard errors


def chance_ahead(leads: Floats) -> float:
    """The share of resamples in which the first model leads. A tie counts half."""
    return float((np.sum(leads > 0) + np.sum(leads == 0) / 2) / len(leads))


def interval(draws: Floats) -> tuple[float, float]:
    outside, ordered = round((1 - VERDICT_CONFIDENCE) * len(draws)), np.sort(draws)
    return float(ordered[outside]), float(ordered[-1 - outside])


def probability_better(rows: Statistics, advantage: Callable[[Totals], float], block: int = 1) -> float:
    """The share of resamples in which the first model is ahead; a tie counts half.

    `rows` holds both models' additive statistics, one row per unit (a date, a sentence), in order. Each resample
    draws runs of `block` neighbouring rows, wrapping round, and `advantage` turns their column totals into a number
    that is positive when the first model is the better one.
    """
    count, rng = len(rows), np.random.default_rng(0)
    leads = []
    for _ in range(RESAMPLES):
        starts = rng.integers(count, size=-(-count // block))
        drawn = ((starts[:, None] + np.arange(block)).ravel() % count)[:count]
        leads.append(advantage(np.bincount(drawn, minlength=count) @ rows))
    return chance_ahead(np.array(leads))


@dataclass(frozen=True)
class PairedTest:
    """For a metric that is a function of totals over samples, such as BLEU."""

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


class Blocks:
    """For rows that lie in time. Symbols move together, and neighbouring dates share most of their future, so
    forecasts are resampled in blocks of whole dates, each at least one horizon long."""

    def __init__(self, places: NDArray[np.int64], reach: int) -> None:
        """`places` are the rows' origins, as places in the calendar, and a horizon spans `reach` of them."""
        span = int(np.ptp(places)) + 1
        self.room = max(1, min(_MOST_BLOCKS, span // reach))
        numbers = (places - places.min()) * self.room // span
        filled = np.bincount(numbers) > 0
        self._of_row = (filled.cumsum() - 1)[numbers]
        self.count = int(filled.sum())
        self._reach, self._length = reach, max(reach, span / self.room)

    @property
    def widening(self) -> float:
        """How much the bootstrap understates the uncertainty. Uncorrected, it passes over 10% of ties."""
        overlap = 1 / (1 - (self._reach**2 - 1) / (3 * self._reach * self._length))  # with the next block's bars
        z = NormalDist().inv_cdf(VERDICT_CONFIDENCE)
        student = 1 + (z**2 + 1) / (4 * (self.count - 1))  # t over z, to first order
        return student * math.sqrt(overlap * self.count / (self.count - 1))

    def totals(self, values: Floats) -> Floats:
        """The values' total in each resample. Every call draws the same resamples."""
        totals: Floats = _draws(self.count) @ np.bincount(self._of_row, values)
        return totals

    def ratios(self, above: Floats, below: Floats) -> Floats:
        """What the ratio of the two totals might have been."""
        ratio = _ratio(above.sum(), below.sum())
        ratios: Floats = ratio + self.widening * (_ratio(self.totals(above), self.totals(below)) - ratio)
        return ratios

    def least_plausible(self, estimates: Floats) -> Floats:
        """The low end of an interval for each column of [resample, column]."""
        least: Floats = np.quantile(estimates, NormalDist().cdf(-_PLAUSIBLE * self.widening), axis=0, method="lower")
        return least


@cache
def _draws(blocks: int) -> Floats:
    """[resample, block]: how often it is drawn."""
    return np.random.default_rng(0).multinomial(blocks, np.full(blocks, 1 / blocks), RESAMPLES).astype(np.float64)


def _ratio(above: Floats, below: Floats) -> Floats:
    ratio: Floats = above / np.maximum(below, 1e-100)
    return ratio


def compare_losses(ours: Floats, theirs: Floats, blocks: Blocks, label: str = "Loss", basis: str = "") -> Comparison:
    """The change is that of the mean over all rows, as a table of the two means shows it."""
    if np.abs(ours - theirs).sum() <= _ROUNDING * theirs.sum():
        ours = theirs
    change = float(_ratio((ours - theirs).sum(), theirs.sum()))

    def size(ends: tuple[float, float] | None) -> str:
        return f"{label} is {in_words(change, ends) if change else 'the same'}{basis}"

    if blocks.count < FEWEST_BLOCKS:
        advice = "more dates" if blocks.room >= FEWEST_BLOCKS else "a longer period or a shorter horizon"
        return Comparison(
            probability=None,
            change=change,
            detail=f"{size(None)}, but they make only {blocks.count} of the {FEWEST_BLOCKS} blocks of one horizon "
            f"that a test needs; it takes {advice}.",
        )
    changes = blocks.ratios(ours - theirs, theirs)
    ends = interval(changes)
    return Comparison(
        probability=chance_ahead(-changes),
        change=change,
        interval=ends,
        detail=f"{size(ends)}, resampled in {blocks.count} blocks.",
    )
