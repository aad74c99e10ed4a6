"""The factors that adjust prices for splits and dividends."""

import numpy as np
from numpy.typing import NDArray

from stagetune.training.forecasting.bars.settings import Reading

Factors = NDArray[np.float64]
_DIGITS = 5
_ENOUGH_TO_JUDGE = 10


def factors_of(closes: Factors, adjusted: Factors) -> Factors:
    """NaN where the adjusted close is blank, or makes no sense."""
    with np.errstate(all="ignore"):
        factors = np.where(adjusted == closes, 1, adjusted / closes)
    return np.where(np.isfinite(factors) & (factors > 0), factors, np.nan)


def are_noise(factors: Factors, closes: Factors) -> bool:
    """An adjustment moves at a split or a dividend, and not with every bar as a rounded or unrelated column does."""
    if np.count_nonzero(known := ~np.isnan(factors) & (closes > 0)) < _ENOUGH_TO_JUDGE:
        return False
    own, prices = (np.median(np.abs(np.diff(np.log(each[known])))) for each in (factors, closes))
    return bool(own > prices / 2 > 0)


def settled(factors: Factors, settings: Reading) -> Factors:
    """Of one symbol. A bar without a factor has that of the bar before, or else the first."""
    if not (known := ~np.isnan(factors)).any():
        return np.ones(len(factors))
    factors = factors[known][np.maximum(np.cumsum(known) - 1, 0)]
    return _rebased(factors) if settings.until or (settings.adjust == "auto" and factors[-1] != 1) else factors


def _rebased(factors: Factors) -> Factors:
    """To the last bar. A later dividend scales every factor alike: rounding takes out what it leaves of that."""
    factors = factors / factors[-1]
    scale = 10 ** (_DIGITS - 1 - np.floor(np.log10(factors)))
    rounded: Factors = np.round(factors * scale) / scale
    return rounded
