"""The factors that adjust prices for splits and dividends."""

import numpy as np
from numpy.typing import NDArray

Factors = NDArray[np.float64]
_DIGITS = 5
_PLAIN_TO_SEE = np.log(1.1)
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


def filled(factors: Factors) -> Factors:
    """Of one symbol. A bar without a factor has that of the bar before, or else the first."""
    if not (known := factors > 0).any():
        return np.ones(len(factors))
    whole: Factors = factors[known][np.maximum(np.cumsum(known) - 1, 0)]
    return whole


def interpreted(column: Factors, opens: Factors, closes: Factors) -> Factors:
    """What to multiply prices by, from a vendor's factors: running or one for each event, to multiply or to divide."""
    is_event = (column > 0) & (column != 1)
    is_running = (is_event[1:] & is_event[:-1]).any()
    factors: Factors = filled(column) if is_running else np.cumprod(np.where(is_event, column, 1.0), dtype=np.float64)
    with np.errstate(all="ignore"):
        steps, nights = np.diff(np.log(factors)), np.log(opens[1:] / closes[:-1])
    if (large := (np.abs(steps) > _PLAIN_TO_SEE) & np.isfinite(nights)).any():
        # Whichever takes the jumps out. That is neither, if the prices have been adjusted already.
        power = min((0, 1, -1), key=lambda power: np.abs(nights[large] + power * steps[large]).sum())
    else:
        power = 1 if factors[-1] >= factors[0] else -1  # dividends lower the prices before them
    return factors**power


def rebased(factors: Factors) -> Factors:
    """To the last bar. A later dividend scales every factor alike: rounding takes out what it leaves of that."""
    factors = factors / factors[-1]
    scale = 10 ** (_DIGITS - 1 - np.floor(np.log10(factors)))
    rounded: Factors = np.round(factors * scale) / scale
    return rounded
