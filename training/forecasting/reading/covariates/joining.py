"""Puts each value at the first bar that may know it.

A past value counts from the first bar stamped at or after it. One that has only a date may be from a market that
closes later, so it counts from the next day. Only if it is known at the close, as those beside the prices are, does its
own daily bar have it. A known value belongs to the bar that holds its time, and one with only a date to all the bars of
that day.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.data.bars import Bars
from stagetune.training.forecasting.data.clock import Clock
from stagetune.training.forecasting.data.columns import Column, Columns, are_labels
from stagetune.training.forecasting.data.series import Floats, Series
from stagetune.training.forecasting.data.times import DAY, HOUR, format_time
from stagetune.training.forecasting.reading.cells.numeric_times import Micros
from stagetune.training.forecasting.reading.covariates.owners import Part, find_parts, owners
from stagetune.training.forecasting.reading.covariates.tables import BLANK, MARKET
from stagetune.training.forecasting.reading.rules.trading_dates import true_times
from stagetune.training.forecasting.reading.settings import Covariates
from stagetune.training.forecasting.reading.spill import Parsed

_FEWEST_CONFLICTS = 5


class _Timetable(NamedTuple):
    clock: Clock | None

    bar_size: int
    """A day at most."""

    has_other_zones: bool


@dataclass(frozen=True)
class _Rows:
    source: int
    part: Part
    names: Sequence[str]
    times: Micros
    values: Floats
    is_for_all: bool = False

    def has(self, place: int) -> bool:
        return not np.isnan(self.values[:, place]).all()

    @property
    def is_beside_bars(self) -> bool:
        return _is_beside_bars(self.part, self.is_for_all)

    def cut(self, until: int | None) -> "_Rows":
        kept = slice(None) if until is None else self.times <= until
        return replace(self, times=self.times[kept], values=self.values[kept])


def joined(
    sources: Sequence[Sequence[Parsed]], bars: Bars, wanted: Covariates, until: int | None = None
) -> Iterator[tuple[str, Columns]]:
    """Each symbol's columns. Of two values at one time, the later source's stands. `until` cuts known ones too."""
    given = defaultdict(list)
    for number, parsed in enumerate(sources):
        for has_bars in (True, False):
            for part, symbol, names in owners(find_parts(parsed, has_bars), bars, wanted.names):
                given[symbol].append((number, part, names))
    read = cache(Part.read)
    market = [_Rows(number, part, names, *read(part), True).cut(until) for number, part, names in given[MARKET]]
    listed, shared = _listed(sources), dict[tuple[str, _Timetable], Column | None]()
    now = bars.newest.times[-1:]
    zones = {clock.to_utc(now)[0] for clock in {series.clock for series in bars} if clock}
    for series in bars:
        timetable = _Timetable(series.clock, min(series.bar_size or _least_step(series), DAY), len(zones) > 1)
        own = [
            _Rows(number, part, names, *_beside_bars(part, series, timetable)).cut(until)
            for number, part, names in given[series.symbol]
        ]
        columns = {}
        for place, name in enumerate(wanted.names):
            join = _Join(name, place, name in wanted.known, wanted.at_close.get(name), timetable, listed.get(name))
            if any(rows.has(place) for rows in own):
                columns[name] = join.column(sorted([*market, *own], key=lambda rows: rows.source))
            else:
                if (name, timetable) not in shared:
                    shared[name, timetable] = join.column(market)
                columns[name] = shared[name, timetable]
        yield series.symbol, {name: column for name, column in columns.items() if column}


def known_at_close(parsed: Sequence[Parsed], bars: Bars, wanted: Covariates) -> dict[str, bool]:
    """`at_close` as `joined` takes it, for each past column that is not both in price files and in others."""
    found = defaultdict(set)
    for has_bars in (True, False):
        for part, symbol, names in owners(find_parts(parsed, has_bars), bars, wanted.names):
            for name, values in zip(wanted.past, part.read()[1].T, strict=False):  # the past ones come first
                if name in names and np.isfinite(values).any():
                    found[name].add(_is_beside_bars(part, symbol == MARKET))
    return {name: kinds.pop() for name, kinds in found.items() if len(kinds) == 1} | wanted.at_close


def _is_beside_bars(part: Part, is_for_all: bool) -> bool:
    """A column of the market may also come from a file that has another market's prices."""
    return part.has_bars and (part.label == MARKET or not is_for_all)


def _listed(sources: Sequence[Sequence[Parsed]]) -> dict[str, int]:
    """By column: where its lists by symbol end. They reach as far for a symbol that has no row, such as a fund."""
    ends: dict[str, int] = {}
    for table in (table for parsed in sources for file in parsed for table in file.tables):
        for name in table.columns if table.rows and not table.has_bars and not table.is_unnamed else ():
            ends[name] = max(ends.get(name, 0), (table.last // DAY + 1) * DAY)
    return ends


def _least_step(series: Series) -> int:
    return int(np.diff(series.times.view(np.int64)).min(initial=DAY))


def _beside_bars(part: Part, series: Series, timetable: _Timetable) -> tuple[Micros, Floats]:
    """The rows of a price file follow their bars, should those have been moved to their true dates."""

    def hits(times: Micros) -> int:
        return int(np.count_nonzero(series.rows_at(times.view("M8[us]")) >= 0))

    times, values = part.read()
    if part.has_bars and hits(times) < len(times):
        moved = -(-times // DAY) * DAY if timetable.bar_size == DAY else true_times(times)
        if hits(moved) > hits(times):
            times, values[:, -1] = moved, np.nan
    return times, values


@dataclass(frozen=True)
class _Join:
    name: str
    place: int
    is_known: bool
    at_close: bool | None
    timetable: _Timetable
    listed: int | None

    def column(self, tables: Sequence[_Rows]) -> Column | None:
        placed = [self._placed(rows) for rows in tables if self.name in rows.names and rows.has(self.place)]
        if not placed:
            return None if self.listed is None else Column(np.empty(0, "M8[us]"), np.empty(0), reach=self.listed)
        times, stamps, lasts, values = map(np.concatenate, zip(*placed, strict=True))
        reach = max(int((times + lasts).max()), self.listed or 0) if self.is_known else 0
        order = np.lexsort((stamps, times))
        order = order[values[order] != BLANK]
        times, stamps, values = times[order], stamps[order], values[order]
        # Two events may share a time, and two numbers may not.
        is_replaced = (np.diff(stamps) == 0) & ((np.diff(values) == 0) | ~are_labels(values[1:]))
        kept = ~np.append(is_replaced, False)[: len(times)]
        return Column(times[kept].view("M8[us]"), values[kept], int(np.median(lasts)) * self.is_known, reach)

    def _placed(self, rows: _Rows) -> tuple[Micros, Micros, Micros, Floats]:
        """For the rows that have the column: from when each counts, its own time, how long it lasts, and its value."""
        kept = np.flatnonzero(~np.isnan(rows.values[:, self.place]))
        kept = kept[np.argsort(rows.times[kept], kind="stable")]
        stamps, values, offsets = rows.times[kept], rows.values[kept, self.place], rows.values[kept, -1]
        self._refuse_conflicts(stamps, values, rows.part)
        (clock, size, _), is_date = self.timetable, _are_dates(stamps)
        times = stamps + (DAY - 1) * (is_date & (not self.is_known))
        has_zone = ~np.isnan(offsets)
        self._refuse_unknown_clock(has_zone[~is_date], rows)
        if clock and (moved := has_zone & ~(is_date & self.is_known)).any():
            times[moved] = clock.from_utc((times[moved] - offsets[moved].astype(np.int64)).view("M8[us]")).view(
                np.int64
            )
        if self.is_known:
            lasts = np.where(is_date, DAY, size)
            return np.where(lasts == DAY, times // DAY * DAY, times - size + 1), times, lasts, values
        firsts = np.where(is_date & (size == DAY), times // DAY * DAY, times)
        if not (rows.is_beside_bars if self.at_close is None else self.at_close):
            firsts[is_date] = np.maximum(firsts[is_date], self._day_after(stamps[is_date]))
        return firsts, times, np.zeros_like(times), values

    def _day_after(self, dates: Micros) -> Micros:
        """In the east a day ends before the Americas close, so intraday bars wait for its end in UTC too."""
        clock, size, _ = self.timetable
        ends = dates + DAY
        return np.maximum(ends, clock.from_utc(ends.view("M8[us]")).view(np.int64)) if clock and size < DAY else ends

    def _refuse_conflicts(self, times: Micros, values: Floats, part: Part) -> None:
        is_number = (values != BLANK) & ~are_labels(values)
        times, values = times[is_number], values[is_number]
        differ = (np.diff(times) == 0) & (np.diff(values) != 0)
        if np.count_nonzero(differ) >= max(_FEWEST_CONFLICTS, len(times) / 3):
            raise InputError(
                f"{np.count_nonzero(differ):,} values of {self.name} share their time with another, first at "
                f"{format_time(times.view('M8[us]')[np.argmax(differ)])}: several series are being read as one",
                place=part.place,
                fix="name the column that tells them apart `symbol`, or keep each value as it was first published",
            )

    def _refuse_unknown_clock(self, has_zone: NDArray[np.bool_], rows: _Rows) -> None:
        """Hours could be lost or gained, and a value then be used before it was known."""
        clock, size, has_other_zones = self.timetable
        if size < DAY and not clock and has_zone.any():
            cause, fix = "have a time zone, and those of the bars have none", "set data.timezone to the bars' zone"
        elif size < DAY and has_other_zones and rows.is_for_all and not has_zone.all():
            cause, fix = "have no time zone, and the symbols have several", "write offsets, or set data.timezone"
        else:
            return
        raise InputError(f"the times of {self.name} {cause}", place=rows.part.place, fix=fix)


def _are_dates(stamps: Micros) -> NDArray[np.bool_]:
    """A midnight among other times of day is a time."""
    times, places = np.unique(stamps, return_inverse=True)
    is_near = np.diff(times, prepend=times[:1] - DAY, append=times[-1:] + DAY) < DAY - 2 * HOUR
    are_dates: NDArray[np.bool_] = ((times % DAY == 0) & ~is_near[:-1] & ~is_near[1:])[places]
    return are_dates
