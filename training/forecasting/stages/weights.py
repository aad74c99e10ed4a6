"""How much weight a network has earned."""

import numpy as np

from stagetune.training.forecasting.data.series import Floats
from stagetune.training.forecasting.model.blend import Blend
from stagetune.training.forecasting.model.quantiles import BANDS, MEDIAN, QUANTILES, rounded
from stagetune.training.forecasting.scoring.formulas import pinball
from stagetune.training.pipeline.significance import Blocks

_WEIGHTS = np.linspace(0, 1, 21)
_FEWEST_BLOCKS = 4


def fit_blend(volatility: Floats, network: Floats, outcomes: Floats, blocks: Blocks) -> Blend:
    """From returns on held-out origins. A weight is zero unless the resampled origins rule that out."""
    if blocks.count < _FEWEST_BLOCKS:
        return Blend()
    # In the volatility model's unit, so that a wild week or symbol counts like any other.
    unit = np.maximum(_half_width(volatility, 90), 1e-12)
    volatility, network, outcomes = volatility / unit, network / unit, outcomes / unit

    # The network's bands were fitted to these outcomes. It must not win weight by that alone.
    refitted = volatility.copy()
    for band, ends in BANDS.items():
        refitted[list(ends)] *= _needed_width(volatility, outcomes, band)

    def losses(centre: float, spread: float) -> Floats:
        quantiles = Blend(centre=centre, spread=spread).quantiles(refitted, network)
        return blocks.totals(pinball(dict(zip(QUANTILES, quantiles, strict=True)), outcomes).mean(1))

    pairs = np.array([(centre, spread) for centre in _WEIGHTS for spread in _WEIGHTS])
    best = pairs[np.argmin([losses(*pair) for pair in pairs], axis=0)]
    likeliest = np.median(best, 0)
    doubt = (likeliest - blocks.least_plausible(best)) / np.maximum(likeliest, _WEIGHTS[1] / 2)
    centre, spread = rounded(likeliest * (1 - doubt**2))  # as James and Stein shrink: strong evidence loses little
    blend = Blend(centre=centre, spread=spread)
    if blend.uses_network:
        # Where the volatility model's bands were off by themselves, mending them is not the network's doing.
        anyway = _needed_width(volatility, outcomes, 90) ** (1 - spread)
        blend.width = rounded(_needed_width(blend.quantiles(volatility, network), outcomes, 90) / anyway)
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
