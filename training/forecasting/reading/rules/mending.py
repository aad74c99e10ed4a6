"""The rules that need all of a symbol's bars. They are judged in one pass, and applied in the next."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from stagetune.training.forecasting.reading.rules import not_bars
from stagetune.training.forecasting.reading.rules.not_bars import Mask
from stagetune.training.forecasting.reading.rules.quality import FACTOR, Values, is_about
from stagetune.training.forecasting.reading.settings import Reading

Factors = NDArray[np.float64]
_DIGITS = 5
_PLAIN_TO_SEE = np.log(1.1)
_ENOUGH_TO_JUDGE = 10


def factors_of(closes: Factors, adjusted: Factors) -> Factors:
    """What adjusts prices for splits and dividends. NaN where the adjusted close is blank, or makes no sense."""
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


@dataclass
class Mending:
    found: dict[str, Mask] = field(default_factory=dict)
    """By rule: the bars that it applies to."""

    factors: Values | None = None
    """For each bar that is kept, in place of its own."""

    @property
    def kept(self) -> Mask | None:
        dropped = [self.found[rule] for rule in ("zero_bars", "filler_bars", "live_rows") if rule in self.found]
        return ~np.logical_or.reduce(dropped) if dropped else None

    def applied(self, chunks: Iterable[Values]) -> Iterator[Values]:
        """The bars that are kept, with their prices as traded and their factors settled."""
        kept, swapped, done, passed = self.kept, self.found.get("swapped_volumes"), 0, 0
        for values in chunks:
            rows = slice(done, done := done + len(values))
            if swapped is not None:
                values[swapped[rows], 4:6] = values[swapped[rows], 5:3:-1]
            if len(values := values if kept is None else values[kept[rows]]):
                if self.factors is not None:
                    values[:, FACTOR] = self.factors[passed : (passed := passed + len(values))]
                yield values


def judge(
    times: NDArray[np.int64], chunks: Iterable[Values] | None, settings: Reading, has_own_factors: bool
) -> Mending:
    """`chunks` is None where reading them has shown nothing to look at."""
    found: dict[str, Mask] = {}
    rows, factors = None, None
    if chunks is not None:
        is_flat, closes, is_low, is_one_price, is_traded, is_straight, is_crossed, *adjusting = map(
            np.concatenate, zip(*map(_marks, chunks), strict=True)
        )
        # One number such as -99 in place of all four. Prices that do reach zero, as a spread's, also move there.
        found["zero_bars"] = is_low & (is_one_price[is_low].all() and not is_low.all())
        idle = not_bars.idle_bars(is_flat, closes) & ~found["zero_bars"]
        found["filler_bars"] = not_bars.filler(times, idle)
        found["idle_bars"] = not_bars.in_long_runs(idle & ~found["filler_bars"])
        # An amount in thousands is worth its volume the wrong way round at one price, but never the right way.
        straight, crossed = is_straight & ~is_crossed, is_crossed & ~is_straight & is_traded
        neither = np.count_nonzero(is_traded & ~is_straight & ~is_crossed)
        if min(np.count_nonzero(straight), np.count_nonzero(crossed)) > 3 * neither:
            found["swapped_volumes"] = crossed
        if adjusting:
            factors = interpreted(adjusting[0], adjusting[1], closes) if has_own_factors else adjusting[0]
            if settings.adjust == "auto" and are_noise(factors, closes):
                found["odd_factors"], factors = ~np.isnan(factors), np.ones(len(times))
        rows = np.flatnonzero(~found["filler_bars"] & ~found["zero_bars"])
    if not_bars.ends_with_live_row(times if rows is None else times[rows]):
        found["live_rows"] = np.zeros(len(times), bool)
        found["live_rows"][-1 if rows is None else rows[-1]] = True
    mending = Mending({rule: bars for rule, bars in found.items() if bars.any()})
    if factors is not None:
        factors = filled(factors if mending.kept is None else factors[mending.kept])
        is_off = factors[-1] != 1 and (settings.adjust == "auto" or has_own_factors)
        mending.factors = rebased(factors) if settings.until or is_off else factors
    return mending


def _marks(values: Values) -> tuple[NDArray[np.generic], ...]:
    highs, lows, closes, volumes, amounts = values.T[1:6]
    prices = values[:, :4].mean(axis=1)
    is_flat = (highs == lows) & (volumes == 0)
    worth = is_about(amounts, volumes * prices), is_about(volumes, amounts * prices)
    adjusting = values.T[[FACTOR, 0]] if values.shape[1] > FACTOR else ()
    is_low = values[:, :4].min(axis=1) <= 0
    return is_flat, closes.copy(), is_low, highs == lows, (volumes > 0) & (amounts > 0), *worth, *adjusting
