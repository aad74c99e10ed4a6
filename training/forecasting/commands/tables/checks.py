"""Checks each `last_close` against its origin's bar, and finds the bars that a table fits better."""

import math
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stagetune.training.base.errors import InputError
from stagetune.training.engine.randomness import Ids
from stagetune.training.forecasting.commands.tables.bar_times import (
    bar_size,
    is_intraday,
    places_in,
    rows_by_symbol,
    times_of,
)
from stagetune.training.forecasting.data.bars import CachedBars
from stagetune.training.forecasting.data.series import CLOSE, Floats
from stagetune.training.forecasting.data.times import HOUR, MINUTE, format_time
from stagetune.training.forecasting.reading.summary import counted

_SAME = 1e-5  # two prices, of which one may have been written with six digits
_FAR_CLOSER = 10
_FEWEST = 3
_NEAR_BARS = 32
_ZONES = np.arange(-26 * HOUR, 26 * HOUR + 1, 15 * MINUTE)
_MOST_TRIED = 200  # forecasts of one symbol
_MOST_SOUGHT = 10  # symbols whose prices are looked for under every other symbol


def _closes(bars: CachedBars, number: int, places: Ids) -> Floats:
    """NaN at places outside the symbol's bars."""
    closes = bars.values[bars.offsets[number] : bars.offsets[number + 1], CLOSE]
    return np.where((places >= 0) & (places < len(closes)), closes[places.clip(0, len(closes) - 1)], np.nan)


@dataclass(frozen=True)
class _Other:
    """Bars that a table might have meant."""

    bars: int = 0
    micros: int = 0
    symbol: str = ""

    def __str__(self) -> str:
        if self.symbol:
            return f"the close of {self.symbol} at that time"
        if self.micros:
            return f"the close {abs(self.micros) / HOUR:g} hours {'later' if self.micros > 0 else 'earlier'}"
        return f"the close {counted(abs(self.bars), 'bar')} {'later' if self.bars > 0 else 'earlier'}"


@dataclass
class _Evidence:
    forecasts: int = 0
    misfits: int = 0

    closer: Counter[_Other] = field(default_factory=Counter)
    """How many of the misfits are far closer to those other bars, in their moves if not in their level."""

    equal: Counter[_Other] = field(default_factory=Counter)
    examples: dict[_Other, int] = field(default_factory=dict)

    def add(self, other: "_Evidence") -> None:
        self.forecasts, self.misfits = self.forecasts + other.forecasts, self.misfits + other.misfits
        self.closer.update(other.closer)
        self.equal.update(other.equal)
        self.examples = other.examples | self.examples

    def culprit(self) -> _Other | None:
        """Among so many other bars a few fit by chance, and a corrected bar often repeated the close before it."""
        for other, count in self.closer.most_common(3):
            if other.bars < 0 and count < self.forecasts / 4:
                continue
            is_most = 2 * self.equal[other] > (self.misfits if other.bars == 1 else self.forecasts)
            enough = min(_FEWEST, self.forecasts) if other.bars == 1 else _FEWEST
            if count >= 6 + self.misfits / 4 or (is_most and self.equal[other] >= enough):
                return other
        return None


def refuse_misfits(table: pd.DataFrame, bars: CachedBars) -> None:
    """Judges the whole table, and then each symbol, since one symbol's file may be at fault."""
    reach = int(table["step"].max()) if "step" in table else 0
    keys = ["file", "symbol", "origin"]
    forecasts = table[[*keys, "last_close"]].drop_duplicates(keys).sort_values(["file", "origin"], kind="stable")
    origins, lasts = forecasts["origin"].to_numpy("datetime64[us]"), forecasts["last_close"].to_numpy()
    whole = _Evidence()
    each: list[_Evidence] = []
    for number, rows in rows_by_symbol(forecasts, bars):
        places = places_in(times_of(bars, number), origins[rows])
        rows, places = rows[places >= 0], places[places >= 0]
        seeks = sum(own.misfits > 0 for own in each) < _MOST_SOUGHT
        each.append(_weigh(bars, number, rows, places, lasts[rows], reach, seeks))
        whole.add(each[-1])
    for evidence in (whole, *(own for own in each if own.forecasts >= _FEWEST)):
        if other := evidence.culprit():
            raise _misfit(forecasts.iloc[evidence.examples[other]], other, evidence, bars)


def _weigh(bars: CachedBars, number: int, rows: Ids, places: Ids, lasts: Floats, reach: int, seeks: bool) -> _Evidence:
    places, lasts = _with_neighbours(places), _with_neighbours(lasts)
    errors = _errors(lasts, _closes(bars, number, places))[1]
    if not len(misfits := np.flatnonzero(errors > _SAME)):
        return _Evidence(len(rows))
    tried = misfits[:: math.ceil(len(misfits) / _MOST_TRIED)]
    evidence = _Evidence(len(rows) * len(tried) // len(misfits), len(tried))
    others, closes = _other_closes(bars, number, places[:, tried], reach, seeks)
    levels, least = _errors(lasts[:, None, tried], closes)
    is_closer = least < errors[tried] / _FAR_CLOSER
    for place in np.flatnonzero(is_closer.any(axis=1)):
        evidence.closer[others[place]] = int(is_closer[place].sum())
        evidence.equal[others[place]] = int((is_closer[place] & (levels[place] < _SAME)).sum())
        evidence.examples[others[place]] = rows[tried[is_closer[place].argmax()]]
    return evidence


def _with_neighbours(values: NDArray[Any]) -> NDArray[Any]:
    """[3, value]: the values, the one before each, and the one after."""
    places: Ids = np.arange(len(values)) + np.array([[0], [-1], [1]])
    return values.take(places, mode="clip")


def _errors(lasts: Floats, closes: Floats) -> tuple[Floats, Floats]:
    """How far apart the two are in level; and the least of that, and of how their moves to the neighbours differ.

    Restated or adjusted prices have another level, but the same moves.
    """
    with np.errstate(all="ignore"):
        ratios = lasts / closes
        levels = np.abs(ratios[0] - 1)
        moves = np.where(lasts[1:] == lasts[0], np.nan, np.abs(ratios[1:] / ratios[0] - 1))
    return levels, np.fmin(levels, np.fmin(*moves))


def _other_closes(bars: CachedBars, number: int, places: Ids, reach: int, seeks: bool) -> tuple[list[_Other], Floats]:
    """Other bars than those at `places`, which is [3, forecast], and their closes as [3, other, forecast]."""
    times = times_of(bars, number)
    shifts = sorted({*range(-_NEAR_BARS, _NEAR_BARS + 1), reach, -reach} - {0}, key=lambda shift: (abs(shift), -shift))
    others = [_Other(bars=shift) for shift in shifts]
    closes = [_closes(bars, number, places[:, None] + np.array(shifts)[:, None])]
    if is_intraday(size := bar_size(times)):
        zones = _ZONES[(np.abs(_ZONES) > size) & (_ZONES % size == 0)]
        others = [*(_Other(micros=int(zone)) for zone in zones), *others]  # first, since it is the likelier cause
        later = times[places][:, None] + zones.astype("m8[us]")[:, None]
        closes.insert(0, _closes(bars, number, places_in(times, later)))
    for other, symbol in enumerate(bars.symbols if seeks else ()):
        if other != number:
            others.append(_Other(symbol=symbol))
            closes.append(_closes(bars, other, places_in(times_of(bars, other), times[places]))[:, None])
    return others, np.concatenate(closes, axis=1)


def _misfit(forecast: "pd.Series[Any]", other: _Other, evidence: _Evidence, bars: CachedBars) -> InputError:
    number, origin = bars.symbols.index(forecast["symbol"]), np.array([forecast["origin"]], "datetime64[us]")
    close = _closes(bars, number, places_in(times_of(bars, number), origin))[0]
    cause = (
        f"last_close does not belong to the origin's bar: {other} fits better, in {evidence.closer[other]:,} of"
        f" {counted(evidence.forecasts, 'forecast')} checked. {forecast['symbol']} at {format_time(origin[0])} has"
        f" {forecast['last_close']:.8g}, and that bar closed at {close:.8g}"
    )
    if other.bars > 0 or other.micros > 0:
        cause += ". Such forecasts have seen the future"
    fix = "make each origin the time of the last bar that its forecast saw"
    if other.micros:
        fix = f"if the two are on different clocks, write offsets such as +09:00, or set data.timezone; else {fix}"
    return InputError(cause, place=forecast["file"], fix="correct the symbols" if other.symbol else fix)
