"""The one test behind every verdict, every interval, the gate and the blend's weights: a bootstrap in blocks of dates.

Symbols move together, and neighbouring dates share most of their future. So forecasts are resampled in blocks of
whole dates, each at least one horizon long.
"""

import math
from functools import cache
from statistics import NormalDist

import numpy as np

from stagetune.training.engine.randomness import Ids
from stagetune.training.forecasting.data.series import Floats
from stagetune.training.pipeline.bootstrap import RESAMPLES
from stagetune.training.pipeline.scores import VERDICT_CONFIDENCE, Comparison

FEWEST_BLOCKS = 10
_MOST_BLOCKS = 40  # a long period has longer blocks instead, since volatility is remembered beyond a horizon
_ROUNDING = 1e-6  # one forecast, computed twice or read back from CSV, must not beat itself
_PLAUSIBLE = 2  # standard errors
INTERVAL = f"{2 * VERDICT_CONFIDENCE - 1:.0%} interval"
"""It leaves out zero exactly when the verdict is `better` or `worse`."""


class Blocks:
    def __init__(self, places: Ids, reach: int) -> None:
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


def interval(draws: Floats) -> tuple[float, float]:
    outside, ordered = round((1 - VERDICT_CONFIDENCE) * len(draws)), np.sort(draws)
    return float(ordered[outside]), float(ordered[-1 - outside])


def in_words(change: float, ends: tuple[float, float] | None = None) -> str:
    words = f"{abs(change):.{1 if abs(change) >= 5e-4 else 2}%} {'lower' if change < 0 else 'higher'}"
    return f"{words} ({INTERVAL}: {in_words(ends[0])} to {in_words(ends[1])})" if ends else words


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
        probability=float(np.mean(changes < 0) + np.mean(changes == 0) / 2),
        change=change,
        interval=ends,
        detail=f"{size(ends)}, resampled in {blocks.count} blocks.",
    )
