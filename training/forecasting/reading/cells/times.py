"""Columns of dates and times, read as microseconds on the local clock."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stagetune.training.forecasting.data.times import DAY, SECOND
from stagetune.training.forecasting.data.zones import converted, offsets_in, settled
from stagetune.training.forecasting.reading.cells.ambiguity import BadCell, Convention, StartOver, shown
from stagetune.training.forecasting.reading.cells.dates import (
    COMMA_SERIAL,
    GROUPED_EPOCH,
    ORDERS,
    SERIALS,
    TAIWANESE_DAY,
    Moment,
    parse_clock,
    parse_moment,
)
from stagetune.training.forecasting.reading.cells.numeric_times import (
    UNREAD,
    Micros,
    calendar_digits,
    clock_of_digits,
    epochs,
    within_range,
)

__all__ = ["UNREAD", "TimeColumns", "TimeReader"]

_Zoned = tuple[Micros, NDArray[np.intp] | int]
"""Times as they are written, and the number of each one's zone, or of all."""

_NO_ZONE, _UTC = 0, 1

_SPREADSHEET_1970 = 25569
# An epoch that a spreadsheet rounded to 1.60946E+12 has lost its time, so a short mantissa is not a number here.
_NUMBER = r"^(-?[1-9]\d{0,18}(\.\d+)?|\d\.\d{9,}[eE]\+?\d\d?)$"
_SHORT_YEAR = re.compile(r"^(?:民國)?(\d\d[/.年-])")
_DAY_AND_CLOCK = r"^(?P<day>[^:]{6,}?)[ T_]+(?P<clock>\d\d?:.*|\d\d?[ -]?[AP]M|\d{6}(?:\D.*)?)$"


@dataclass(frozen=True)
class TimeColumns:
    date: tuple[int, ...]
    """One column, or those of the year, month, day and perhaps hour and minute."""

    clock: int | None = None
    utc: bool = False

    @property
    def columns(self) -> list[int]:
        return [*self.date] if self.clock is None else [*self.date, self.clock]


class TimeReader:
    """Reads one table's times. `utc` says that its header calls them UTC."""

    def __init__(self, date_order: str | None, timezone: str | None, utc: bool = False) -> None:
        self._order = Convention([date_order] if date_order else ORDERS)
        self._timezone = timezone
        self._utc = utc
        self._zones: dict[int | str | None, int] = {None: _NO_ZONE, 0: _UTC}
        self._undecided: dict[tuple[int, ...], tuple[str, Moment]] = {}  # a cell for each distinct day
        self._clock_digits = 0
        self._is_taiwanese = False  # then the year 99 is 2010
        self._converts: bool | None = None
        self._last_zones: NDArray[np.intp] | int = _NO_ZONE
        self.zones: set[int | str | None] = set()
        """Of the times that `read` has returned."""

        self.order: str | None = None
        """The order of day and month, if the dates needed one and showed it."""

    def read(self, dates: Any, clocks: Any | None = None) -> Micros:
        timezone = None if self._converts is False else self._timezone
        times, zones = self._written(dates, clocks, is_converted=timezone is not None)
        if timezone:
            times = self._in_timezone(times, zones, timezone)
        if timezone or (self._timezone and not np.any(zones) and not self._utc):
            zones = self._zones.setdefault(self._timezone, len(self._zones))
        self._last_zones = zones
        self.zones.update(zone for zone, _ in self._by_zone(times))
        return times

    def offsets(self, times: Micros) -> NDArray[np.float64]:
        """How far each of the times just read is ahead of UTC, or NaN."""
        offsets = np.full(len(times), np.nan)
        for zone, rows in self._by_zone(times):
            offsets[rows] = offsets_in(times[rows], zone)
        return offsets

    def _by_zone(self, times: Micros) -> Iterator[tuple[int | str | None, NDArray[np.bool_]]]:
        is_read, numbers = times != UNREAD, self._last_zones
        for zone, number in self._zones.items():
            if isinstance(numbers, int) and numbers != number:
                continue
            if (rows := is_read if isinstance(numbers, int) else is_read & (numbers == number)).any():
                yield 0 if zone is None and self._utc else settled(zone), rows

    def read_row_times(self, columns: Mapping[int, Any], when: TimeColumns) -> Micros:
        parts = [columns[part] for part in when.date]
        if not len(parts[0]):
            return np.empty(0, np.int64)
        dates = parts[0] if len(parts) == 1 else _day_from_parts(parts)
        clocks = None if when.clock is None else columns[when.clock]
        if self._timezone and self._converts is None:
            self._converts = not (
                self._are_dates(dates[:20], None if clocks is None else clocks[:20]) and self._are_dates(dates, clocks)
            )
        return self.read(dates, clocks)

    def _are_dates(self, dates: Any, clocks: Any | None) -> bool:
        """Bars that are all at midnight as written are of that day in any zone."""
        times = self._written(dates, clocks, is_converted=False)[0]
        return bool(np.count_nonzero((times % DAY == 0) | (times == UNREAD)) >= 0.9 * len(times))

    def _written(self, dates: Any, clocks: Any | None, is_converted: bool) -> _Zoned:
        """A typed column that is to be converted stays in UTC, where no hour repeats."""
        times, zones = self._whole(dates)
        if (own_zone := getattr(dates.type, "tz", None)) and (clocks is not None or not is_converted):
            times, zones = converted(times, 0, own_zone), self._zones.setdefault(own_zone, len(self._zones))
        if clocks is None:
            return times, zones
        return _joined(np.where(times == UNREAD, UNREAD, times - times % DAY), self._clocks(_as_text(clocks)))

    def ambiguity(self) -> tuple[str, list[str]] | None:
        """Once the table is read: a date that could still be two days, and the orders that fit."""
        if not self._undecided:
            return None
        self._narrow_by_pace()
        for cell, moment in self._undecided.values():
            if len({moment.days[order] for order in self._order.options}) > 1:
                return cell, self._order.options
        self.order = self._order.options[0] if self._order.settled else None
        return None

    def _narrow_by_pace(self) -> None:
        """20/02/24 fits two orders for ever, but from bar to bar the day changes and the year does not."""
        fields = np.array([moment.short for _, moment in self._undecided.values() if moment.short]).reshape(-1, 3)
        first, second, third = np.count_nonzero(np.diff(fields, axis=0), axis=0)
        first_kinds, _, third_kinds = (len(set(column)) for column in fields.T)
        if max(first, second) >= 2 * third + 2 or first_kinds >= 3 * third_kinds + 2:
            self._order.narrow(["day-first", "month-first"])
        elif third >= 2 * first + 2 or third_kinds >= 3 * first_kinds + 2:
            self._order.narrow(["year-first"])

    def _in_timezone(self, written: Micros, zones: NDArray[np.intp] | int, timezone: str) -> Micros:
        """Times without a zone stay as they are written, unless the header calls them UTC."""
        times = written.copy()
        for zone, number in self._zones.items():
            if (zone is not None or self._utc) and (rows := np.broadcast_to(zones == number, len(times))).any():
                try:
                    times[rows] = converted(written[rows], zone or 0, timezone)
                except LookupError:
                    cause = f"the time zone {zone} is unknown, or is the name of several"
                    fix = "leave out data.timezone to keep the file's own clock, or write offsets such as +08:00"
                    raise BadCell(int(np.argmax(rows)), cause, fix) from None
        return times

    def _whole(self, column: Any) -> _Zoned:
        if pa.types.is_timestamp(column.type) or pa.types.is_date(column.type):
            zone = getattr(column.type, "tz", None)
            if column.type != (kind := pa.timestamp("us", zone)):
                column = column.cast(kind, safe=False)
            micros = column.view(pa.int64()) if isinstance(column, pa.Array) else column.cast(pa.int64())
            times = (micros.fill_null(UNREAD) if micros.null_count else micros).to_numpy()
            return within_range(times), _UTC if zone else _NO_ZONE
        if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
            return self._numeric(column)
        column = _as_text(column)
        if (dressed := pc.match_substring_regex(column, f"{GROUPED_EPOCH}|{COMMA_SERIAL}")).true_count:
            bare = pc.replace_substring_regex(pc.replace_substring_regex(column, COMMA_SERIAL, r"\1:\2"), r"[^\d:]", "")
            column = pc.if_else(dressed, pc.replace_substring(bare, ":", "."), column)
        numeric = pc.match_substring_regex(column, _NUMBER)
        if not numeric.true_count:
            return self._text(column)
        numbers = pc.if_else(numeric, column, None)
        try:
            numbers = numbers.cast(pa.int64())
        except pa.ArrowInvalid:
            numbers = numbers.cast(pa.float64())
        others = self._text(pc.if_else(numeric, "", column))
        return _either(numeric, self._numeric(numbers), others)

    def _text(self, column: Any) -> _Zoned:
        # Days and times of day repeat, so parsing each distinct one is far less work than parsing every cell.
        halves = pc.extract_regex(column, _DAY_AND_CLOCK)
        if halves.null_count == len(column):
            return self._moments(column, parse_moment)
        days, clocks = (half.fill_null("") for half in halves.flatten())
        found = _joined(self._moments(days, parse_moment)[0], self._moments(clocks, parse_clock))
        if (rest := found[0] == UNREAD).any():
            return _either(rest, self._moments(pc.if_else(rest, column, ""), parse_moment), found)
        return found

    def _moments(self, column: Any, parse: Callable[[str], Moment | None]) -> _Zoned:
        encoded = pc.dictionary_encode(column)
        cells, codes = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
        if not self._is_taiwanese and any(map(TAIWANESE_DAY.match, cells)):
            self._is_taiwanese = True
            if self._undecided:
                self._undecided.clear()
                raise StartOver
        moments = [parse(_SHORT_YEAR.sub(r"0\1", cell) if self._is_taiwanese else cell) for cell in cells]
        for code, (cell, moment) in enumerate(zip(cells, moments, strict=True)):
            if moment and (len(moment.days) < len(ORDERS) or moment.short) and not self._learn(cell, moment):
                raise BadCell(
                    int(np.argmax(codes == code)),
                    f"{shown(cell)} is not a {' or '.join(self._order.options)} date, as the others are read",
                    "write every date in the file the same way, and check data.date_order if set",
                )
        order = self._order.guess() if self._undecided else self._order.options[0]
        times = np.array([each.days[order] * DAY + each.clock if each else UNREAD for each in moments], np.int64)
        zones = [self._zones.setdefault(each.zone if each else None, len(self._zones)) for each in moments]
        return times[codes], np.array(zones, np.intp)[codes] if any(zones) else _NO_ZONE

    def _learn(self, cell: str, moment: Moment) -> bool:
        if not self._order.settled or not self._undecided:
            self._undecided.setdefault(tuple(moment.days.values()), (cell, moment))
        return self._order.narrow(moment.days)

    def _clocks(self, column: Any) -> _Zoned:
        column = pc.replace_substring_regex(column, r"^(\d+)\.0$", r"\1")
        is_digits = pc.match_substring_regex(column, r"^\d{1,9}$")
        if not is_digits.true_count:
            return self._moments(column, _clock_or_fraction)
        digits = pc.if_else(is_digits, column, "0")
        # A spreadsheet drops the leading zeros of 000500, so the longest value tells the form.
        self._clock_digits = max(self._clock_digits, pc.max(pc.utf8_length(digits)).as_py())
        clocks = clock_of_digits(digits.cast(pa.int64()).to_numpy(), self._clock_digits)
        others = self._moments(pc.if_else(is_digits, "", column), _clock_or_fraction)
        return _either(is_digits, (clocks, _NO_ZONE), others)

    def _numeric(self, column: Any) -> _Zoned:
        values = column.fill_null(0).to_numpy()
        if values.dtype.kind == "f":
            values = np.where(np.abs(values) < 9e18, values, 0).astype(np.float64)
        else:
            values = values.astype(np.int64, copy=False)
        if _is_yyyymmdd(values[:1]).any() and _is_yyyymmdd(values).mean() > 0.5:
            values = np.where(values < 10**8, values, 0)  # a total under the dates must not make epochs of them
        largest = int(np.abs(values).max(initial=0))
        if largest < SERIALS[1]:
            seconds = np.round((values - _SPREADSHEET_1970) * 86400.0).astype(np.int64)
            return np.where(values >= SERIALS[0], seconds * SECOND, UNREAD), _NO_ZONE
        if largest < 10**8:
            whole = pa.array(np.where(values % 1 == 0, values, 0).astype(np.int64)).cast(pa.string())
            return self._text(pc.utf8_lpad(whole, 6 if largest < 10**6 else 8, "0"))
        calendar = calendar_digits(values, largest)
        return (epochs(values, largest), _UTC) if calendar is None else (calendar, _NO_ZONE)


def _is_yyyymmdd(values: NDArray[Any]) -> NDArray[np.bool_]:
    return (values > 19e6) & (values < 21e6)


def _joined(days: Micros, zoned_clocks: _Zoned) -> _Zoned:
    clocks, zones = zoned_clocks
    return np.where((days == UNREAD) | (clocks == UNREAD), UNREAD, days + clocks), zones


def _either(rows: Any, chosen: _Zoned, others: _Zoned) -> _Zoned:
    rows = np.asarray(rows)
    return np.where(rows, chosen[0], others[0]), np.where(rows, chosen[1], others[1])


def _day_from_parts(parts: Sequence[Any]) -> Any:
    """Columns of year, month and day, and perhaps hour and minute, as one column of text."""
    year, month, day, *clock = (pc.replace_substring_regex(_as_text(part), r"\.0$", "") for part in parts)
    days = pc.binary_join_element_wise(year, month, day, "-")
    if not clock:
        return days
    return pc.binary_join_element_wise(days, pc.binary_join_element_wise(*[*clock, "00", "00"][:3], ":"), " ")


def _as_text(column: Any) -> Any:
    if pa.types.is_duration(column.type):
        column = column.cast(pa.duration("us"), safe=False).cast(pa.int64()).cast(pa.time64("us"))
    return pc.utf8_trim(column.cast(pa.string()).fill_null(""), " \t\"'=\u00a0\ufeff")


def _clock_or_fraction(cell: str) -> Moment | None:
    """A spreadsheet's time of day is a share of the day."""
    if cell.startswith(("0.", "0,")) and cell[2:].isdecimal():
        return Moment(dict.fromkeys(ORDERS, 0), clock=round(float(f"0.{cell[2:]}") * 86400) * SECOND)
    return parse_clock(cell)
