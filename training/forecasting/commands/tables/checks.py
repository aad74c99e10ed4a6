"""Refuses a table whose `last_close` fits other bars than its origins', and a result that rests on a jump."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.data.bar_times import bar_size, is_intraday
from stagetune.training.forecasting.data.bars import Bars
from stagetune.training.forecasting.data.series import Floats, Rows, Series
from stagetune.training.forecasting.data.times import HOUR, MINUTE, format_time
from stagetune.training.forecasting.reading.summary import counted

_SAME = 1e-5  # two prices, of which one may have been written with six digits
_FAR_CLOSER = 10
_FEWEST = 3
_NEAR_BARS = 32
_ZONES = np.arange(-26 * HOUR, 26 * HOUR + 1, 15 * MINUTE)
_MOST_TRIED = 200  # forecasts of one symbol
_MOST_SOUGHT = 10  # symbols whose prices are looked for under every other symbol


def refuse_jumps(jumps: Iterable[tuple[Series, int]]) -> None:
    """For the unexplained jumps that a result depends on, if there are any, each with the row at which it lands."""
    lines = [
        f"{series.symbol} on {format_time(series.times[row])}: "
        f"from {series.close[row - 1]:,.6g} to {series.open[row]:,.6g}"
        for series, row in sorted(set(jumps), key=lambda jump: (jump[0].symbol, jump[1]))
    ]
    if lines:
        raise InputError(
            "\n  ".join(["each of these jumps may be an unadjusted split or a real move:", *lines]),
            place="data.jumps",
            fix="set data.jumps=splits to adjust for them, or data.jumps=real to count them as returns; if there are "
            "both kinds, give the files an adjusted close and set data.jumps=real",
        )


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
    mismatches: int = 0

    closer: Counter[_Other] = field(default_factory=Counter)
    """How many of the mismatches are far closer to those other bars, in their moves if not in their level."""

    equal: Counter[_Other] = field(default_factory=Counter)
    examples: dict[_Other, int] = field(default_factory=dict)

    def add(self, other: "_Evidence") -> None:
        self.forecasts, self.mismatches = self.forecasts + other.forecasts, self.mismatches + other.mismatches
        self.closer.update(other.closer)
        self.equal.update(other.equal)
        self.examples = other.examples | self.examples

    def culprit(self) -> _Other | None:
        """Among so many other bars a few fit by chance, and a corrected bar often repeated the close before it."""
        for other, count in self.closer.most_common(3):
            if other.bars < 0 and count < self.forecasts / 4:
                continue
            is_most = 2 * self.equal[other] > (self.mismatches if other.bars == 1 else self.forecasts)
            enough = min(_FEWEST, self.forecasts) if other.bars == 1 else _FEWEST
            if count >= 6 + self.mismatches / 4 or (is_most and self.equal[other] >= enough):
                return other
        return None


def refuse_wrong_origins(table: pd.DataFrame, bars: Bars) -> None:
    """Judges the whole table, and then each symbol, since one symbol's file may be at fault."""
    reach = int(table["step"].max()) if "step" in table else 0
    keys = ["file", "symbol", "origin"]
    forecasts = table[[*keys, "last_close"]].drop_duplicates(keys).sort_values(["file", "origin"], kind="stable")
    origins, lasts = forecasts["origin"].to_numpy("datetime64[us]"), forecasts["last_close"].to_numpy()
    whole = _Evidence()
    each: list[_Evidence] = []
    for series, rows in bars.rows_of(forecasts):
        places = series.rows_at(origins[rows])
        rows, places = rows[places >= 0], places[places >= 0]
        others = bars if sum(own.mismatches > 0 for own in each) < _MOST_SOUGHT else ()
        each.append(_weigh(series, rows, places, lasts[rows], reach, others))
        whole.add(each[-1])
    for evidence in (whole, *(own for own in each if own.forecasts >= _FEWEST)):
        if other := evidence.culprit():
            raise _refusal(forecasts.iloc[evidence.examples[other]], other, evidence, bars)


def _weigh(series: Series, rows: Rows, places: Rows, lasts: Floats, reach: int, panel: Iterable[Series]) -> _Evidence:
    places, lasts = _with_neighbours(places), _with_neighbours(lasts)
    errors = _errors(lasts, series.closes_at(places))[1]
    if not len(mismatches := np.flatnonzero(errors > _SAME)):
        return _Evidence(len(rows))
    tried = mismatches[:: math.ceil(len(mismatches) / _MOST_TRIED)]
    evidence = _Evidence(len(rows) * len(tried) // len(mismatches), len(tried))
    others, closes = _other_closes(series, places[:, tried], reach, panel)
    levels, least = _errors(lasts[:, None, tried], closes)
    is_closer = least < errors[tried] / _FAR_CLOSER
    for place in np.flatnonzero(is_closer.any(axis=1)):
        evidence.closer[others[place]] = int(is_closer[place].sum())
        evidence.equal[others[place]] = int((is_closer[place] & (levels[place] < _SAME)).sum())
        evidence.examples[others[place]] = rows[tried[is_closer[place].argmax()]]
    return evidence


def _with_neighbours(values: NDArray[Any]) -> NDArray[Any]:
    """[3, value]: the values, the one before each, and the one after."""
    places: Rows = np.arange(len(values)) + np.array([[0], [-1], [1]])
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


def _other_closes(series: Series, places: Rows, reach: int, panel: Iterable[Series]) -> tuple[list[_Other], Floats]:
    """Other bars than those at `places`, which is [3, forecast], and their closes as [3, other, forecast]."""
    times = series.times
    shifts = sorted({*range(-_NEAR_BARS, _NEAR_BARS + 1), reach, -reach} - {0}, key=lambda shift: (abs(shift), -shift))
    others = [_Other(bars=shift) for shift in shifts]
    closes = [series.closes_at(places[:, None] + np.array(shifts)[:, None])]
    if is_intraday(size := bar_size(times)):
        zones = _ZONES[(np.abs(_ZONES) > size) & (_ZONES % size == 0)]
        others = [*(_Other(micros=int(zone)) for zone in zones), *others]  # first, since it is the likelier cause
        later = times[places][:, None] + zones.astype("m8[us]")[:, None]
        closes.insert(0, series.closes_at(series.rows_at(later)))
    for other in panel:
        if other is not series:
            others.append(_Other(symbol=other.symbol))
            closes.append(other.closes_at(other.rows_at(times[places]))[:, None])
    return others, np.concatenate(closes, axis=1)


def _refusal(forecast: "pd.Series[Any]", other: _Other, evidence: _Evidence, bars: Bars) -> InputError:
    series, origin = bars[forecast["symbol"]], forecast["origin"].to_pydatetime()
    close = series.close[series.count_until(origin) - 1]
    cause = (
        f"last_close does not belong to the origin's bar: {other} fits better, in {evidence.closer[other]:,} of"
        f" {counted(evidence.forecasts, 'forecast')} checked. {forecast['symbol']} at {format_time(origin)} has"
        f" {forecast['last_close']:.8g}, and that bar closed at {close:.8g}"
    )
    if other.bars > 0 or other.micros > 0:
        cause += ". Such forecasts have seen the future"
    fix = "make each origin the time of the last bar that its forecast saw"
    if other.micros:
        fix = f"if the two are on different clocks, write offsets such as +09:00, or set data.timezone; else {fix}"
    return InputError(cause, place=forecast["file"], fix="correct the symbols" if other.symbol else fix)
