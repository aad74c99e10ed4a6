"""From sampled closes to bands that hold what they promise.

Arrays of closes are [origin, path, step]. `walk` is [origin, step]: the spread of a random walk with each origin's
trailing volatility, in the same unit as the closes.

A band is the paths' median, plus and minus a width times a spread. The spread blends the paths' own with the walk's,
so it exists for one path, and for paths that all agree. The widths are quantiles of the errors on the validation
split. A few paths give a noisier median and spread than many, so widths are fitted for several numbers of paths.
"""

import math

import numpy as np
from pydantic import BaseModel

from stagetune.training.forecasting.data.series import Floats
from stagetune.training.forecasting.model.quantiles import BANDS, QUANTILES, for_steps, rounded

PATH_COUNTS = (16, 8, 4, 2, 1)
_LEAST_BLEND = 0.01
_OUTER_WIDTH = 1.67  # the 98% band over the 90% band, for Student's t with 5 degrees of freedom
_STRETCHES = 2.0 ** (np.arange(-16, 33) / 8)


def sample_quantiles(closes: Floats) -> Floats:
    """[quantile, origin, step], uncalibrated. This method places them so that a new draw has the stated odds."""
    quantiles: Floats = np.percentile(closes, QUANTILES, axis=1, method="weibull")
    return quantiles


def stretched(closes: Floats, stretch: Floats | float) -> Floats:
    """Paths with `stretch` times their spread.

    They are moved away from their own mean, which is itself a draw; the factor allows for that.
    """
    count = closes.shape[1]
    factor = np.sqrt(np.maximum(0, count * np.square(stretch) - 1) / max(1, count - 1))
    mean = closes.mean(1, keepdims=True)
    moved: Floats = mean + factor * (closes - mean)
    return moved


def fair_crps(closes: Floats, outcomes: Floats, stretch: Floats | float = 1.0) -> Floats:
    """[origin, step]: an estimate of the stretched distribution's CRPS that does not punish having few paths."""
    count = closes.shape[1]
    ranks = 2 * np.arange(count) - count + 1
    half_distance = (np.sort(closes, 1) * ranks[:, None]).sum(1) / (count * (count - 1))
    crps: Floats = np.abs(stretched(closes, stretch) - outcomes[:, None]).mean(1) - stretch * half_distance
    return crps


class Calibration(BaseModel):
    """The innermost lists have one number for each step ahead. Further steps take the last."""

    stretch: list[float]
    blend: list[float]

    widths: dict[int, list[list[float]]]
    """By band, then for each of PATH_COUNTS."""

    @classmethod
    def fit(cls, closes: Floats, walk: Floats, outcomes: Floats) -> "Calibration":
        """Needs PATH_COUNTS[0] paths, and returns for a unit, so that every symbol counts alike."""
        origins = len(closes)
        blend = np.maximum(_LEAST_BLEND, np.median(closes.var(1) / walk**2, axis=0))
        widths: dict[int, list[list[float]]] = {band: [] for band in BANDS}
        for count in PATH_COUNTS:
            groups = np.split(closes, closes.shape[1] // count, axis=1)
            errors = np.concatenate([np.abs(outcomes - np.median(g, 1)) / _spread(g, walk, blend) for g in groups])
            for band in BANDS:
                level = min(1, math.ceil((origins + 1) * band / 100) / origins)
                widths[band].append(rounded(np.quantile(errors, level, axis=0)))
        # Mildest first, so that a tie leaves the paths alone.
        candidates = _STRETCHES[np.argsort(np.abs(np.log(_STRETCHES)), kind="stable")]
        scores = np.array([fair_crps(closes, outcomes, stretch).mean(0) for stretch in candidates])
        return cls(stretch=rounded(candidates[scores.argmin(0)]), blend=rounded(blend), widths=widths)

    def stretch_for(self, steps: int) -> Floats:
        return for_steps(self.stretch, steps)

    def quantiles(self, closes: Floats, walk: Floats) -> Floats:
        """[quantile, origin, step]."""
        _, count, steps = closes.shape
        spread = _spread(closes, walk, for_steps(self.blend, steps))
        quantiles: Floats = np.repeat(np.median(closes, 1)[None], len(QUANTILES), 0)
        for band, (low, high) in BANDS.items():
            half_width = for_steps(self._widths_for(band, count), steps) * spread
            quantiles[low] -= half_width
            quantiles[high] += half_width
        return np.sort(quantiles, 0)

    def _widths_for(self, band: int, count: int) -> list[float]:
        """The paths' noise adds to a width's square in proportion to 1 / count, which also gives its limit."""
        if band not in self.widths:  # a card may have no 98% band
            return [_OUTER_WIDTH * width for width in self._widths_for(90, count)]
        squares = np.square(self.widths[band])
        noise = (squares[2].sum() / max(squares[0].sum(), 1e-12) - 1) / (PATH_COUNTS[0] / PATH_COUNTS[2] - 1)
        by_step = np.vstack([squares[0] * np.clip(1 - noise, 0.5, 1), squares]).T
        return [math.sqrt(np.interp(1 / count, [0, *(1 / n for n in PATH_COUNTS)], fitted)) for fitted in by_step]


def _spread(closes: Floats, walk: Floats, blend: Floats) -> Floats:
    spread: Floats = np.sqrt(closes.var(1) + blend * walk**2)
    return spread
