"""How much weight one forecast has earned against another."""

import numpy as np

from stagetune.training.forecasting.data.series import Floats
from stagetune.training.forecasting.model.blend import Blend
from stagetune.training.forecasting.model.forecast import Forecast
from stagetune.training.forecasting.model.quantiles import BANDS, MEDIAN, QUANTILES, rounded
from stagetune.training.pipeline.significance import Blocks

_WEIGHTS = np.linspace(0, 1, 11)
_FEWEST_BLOCKS = 4
_LEAST_UNIT = 0.1  # of the usual one
_LEVELS = (np.array(QUANTILES[1:-1]) / 100).astype(np.float32)[:, None, None]


def fit_blends(
    lower: Forecast, upper: Forecast, lookback: int, blocks: Blocks, was_fitted: bool = False
) -> dict[str, Blend]:
    """For each target that both have."""
    blends = {}
    for target in filter(upper.quantiles.__contains__, lower.quantiles):
        references = lower.references(target, lookback)
        values = lower.quantiles[target], upper.quantiles[target], lower.histories.outcomes(target.values)
        below, above, outcomes = (target.scored(each, references) for each in values)
        blends[target.name] = fit_blend(below, above, outcomes, blocks, was_fitted)
    return blends


def fit_blend(lower: Floats, upper: Floats, outcomes: Floats, blocks: Blocks, was_fitted: bool = False) -> Blend:
    """From held-out origins, on the scale of the loss. A weight is zero unless the resampled origins rule that out.

    `was_fitted` says that the upper bands were calibrated on these very outcomes, which must not win them weight.
    """
    # In the lower forecast's unit, so that a wild week or symbol counts like any other.
    unit = _half_width(lower, 90)
    if blocks.count < _FEWEST_BLOCKS or not (is_known := (unit > 0) & np.isfinite(outcomes)).any():
        return Blend()
    unit = np.maximum(unit, _LEAST_UNIT * np.median(unit[is_known]))
    lower, upper, outcomes = (np.where(is_known, each / unit, 0) for each in (lower, upper, outcomes))
    fair = lower.copy()
    for band, ends in BANDS.items() if was_fitted else ():
        fair[list(ends)] *= _needed_width(lower, outcomes, band)

    errors = (outcomes - fair[1:-1]).astype(np.float32)
    shift = (upper[MEDIAN] - fair[MEDIAN]).astype(np.float32)
    stretch = (upper - fair)[1:-1].astype(np.float32) - shift

    def losses(centre: float, spread: float) -> Floats:
        left = errors - float(centre) * shift - float(spread) * stretch
        return blocks.totals((left * (_LEVELS - (left < 0))).sum(0).sum(1))

    pairs = np.array([(centre, spread) for centre in _WEIGHTS for spread in _WEIGHTS])
    best = pairs[np.argmin([losses(*pair) for pair in pairs], axis=0)]
    likeliest = np.median(best, 0)
    doubt = (likeliest - blocks.least_plausible(best)) / np.maximum(likeliest, _WEIGHTS[1] / 2)
    centre, spread = rounded(likeliest * (1 - doubt**2))  # as James and Stein shrink: strong evidence loses little
    blend = Blend(centre=centre, spread=spread)
    if blend.has_weight and was_fitted:
        # Where the lower bands were off by themselves, mending them is not the upper forecast's doing.
        anyway = _needed_width(lower, outcomes, 90) ** (1 - spread)
        blend.width = rounded(_needed_width(blend.quantiles(lower, upper), outcomes, 90) / anyway)
    return blend


def _half_width(quantiles: Floats, band: int) -> Floats:
    low, high = BANDS[band]
    half: Floats = (quantiles[high] - quantiles[low]) / 2
    return half


def _needed_width(quantiles: Floats, outcomes: Floats, band: int) -> Floats:
    """For each step, the factor with which the band would have held its share."""
    errors = np.abs(outcomes - quantiles[MEDIAN]) / np.maximum(_half_width(quantiles, band), 1e-12)
    needed: Floats = np.maximum(np.quantile(errors, band / 100, axis=0), 1e-3)
    return needed
