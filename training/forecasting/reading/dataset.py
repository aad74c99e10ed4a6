"""Joins the parsed files into one series for each symbol: in order, each time once, and measured."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.data.bar_times import are_in_several_zones
from stagetune.training.forecasting.data.clock import Clock
from stagetune.training.forecasting.data.jumps import breaks_in, may_break, path_of, split_factors
from stagetune.training.forecasting.data.spacing import measure
from stagetune.training.forecasting.data.times import DAY, Times, stamp
from stagetune.training.forecasting.data.zones import converted, offsets_in
from stagetune.training.forecasting.reading.instruments import side_series
from stagetune.training.forecasting.reading.pieces import (
    Piece,
    find_pieces,
    gathered,
    in_chunks,
    read_times,
    read_values,
    width_of,
)
from stagetune.training.forecasting.reading.rules.mending import judge
from stagetune.training.forecasting.reading.rules.quality import FACTOR, OFFSET, RULES, Values
from stagetune.training.forecasting.reading.rules.trading_dates import are_midnights_in_utc, trading_dates, true_times
from stagetune.training.forecasting.reading.settings import FIELDS, Reading
from stagetune.training.forecasting.reading.spill import ALL_LATER, Parsed, ParsedTable

_Read = Callable[[], Iterator[Values]]
_ENOUGH_TO_JUDGE = 10
_TOTAL = re.compile(r"(grand )?totals?|合计|总计", re.IGNORECASE)


@dataclass(frozen=True)
class SeriesFacts:
    symbol: str
    rows: int
    bar_size: int | None
    first: dict[str, Any]
    last: dict[str, Any]


def iso(micros: int) -> str:
    moment: str = np.datetime64(int(micros), "us").item().isoformat()
    return moment


def _shown(micros: int) -> str:
    return iso(micros).removesuffix("T00:00:00").replace("T", " ")


class Dataset:
    """What it has measured is complete once `chunks` has been read to its end."""

    def __init__(self, parsed: Sequence[Parsed], settings: Reading, ends: Mapping[str, int] | None = None) -> None:
        """`ends` are the symbols that count, each with its last time, in place of `data.until`."""
        self.settings, self._ends = settings, ends or {}
        self.tables = [table for each in parsed for table in each.tables]
        for table in side_series(self.tables):
            table.rows, table.counts, table.passed_over = 0, {}, "it holds mark prices or funding rates, not trades"
        self._needs_a_look = any(table.needs_a_look for table in self.tables)
        self.series: list[SeriesFacts] = []
        self.clocks: dict[str, Clock] = {}
        self._stamps: dict[str, dict[int, int]] = {}  # of bars that have moved to their trading dates
        self.adjusted = False
        self.repairs = dict.fromkeys(RULES, 0)
        self.examples: dict[str, str] = {}
        self.closed: dict[str, list[int]] = {}
        """By symbol: the times of its dropped filler, where too few bars are left to show when it trades."""
        for table in self.tables:
            for rule, count in table.counts.items():
                self._count(rule, count, table.name)
        self._pieces, self._sources = find_pieces(parsed)
        for total in filter(_TOTAL.fullmatch, self.symbols):  # a sum of epochs passes for a time
            if len(self._pieces) > 1 and sum(run.rows for _, run in self._pieces[total]) == 1:
                del self._pieces[total]
        if ends is not None:
            self._pieces = {symbol: self._pieces[symbol] for symbol in ends}
        if not self._pieces:
            table = self.tables[0] if self.tables else ParsedTable("data.path", {})
            cause = f"there are no bars: {why_empty(table)}"
            fix = "check that the export worked, and that this is the file"
            raise InputError(cause, place=table.name, fix="set a later one" if table.passed_over == ALL_LATER else fix)

    @classmethod
    def of(cls, parse: Callable[[Reading], Sequence[Parsed]], settings: Reading) -> Self:
        """Symbols in several zones all end at one instant, which takes a second reading."""
        parsed = parse(settings)
        if not settings.until or settings.timezone or not cls(parsed, settings).has_several_zones():
            return cls(parsed, settings)
        further, last, ends = settings.on_any_clock(), stamp(settings.last_moment(in_utc=True)), {}
        parsed = parse(further)
        for symbol, times, clock in cls(parsed, further)._timetables():
            if len(kept := times[(clock.to_utc(times) if clock else times) <= last]):
                ends[symbol] = int(kept.view(np.int64)[-1])
        if not ends:
            raise InputError("there are no bars up to then, in UTC", place="data.until", fix="set a later one")
        return cls(parsed, settings, ends)

    def has_several_zones(self) -> bool:
        """In place of `chunks`, since it counts the repairs too."""
        forms = [table.form for table in self.tables if table.rows]
        if len({form.zone for form in forms}) < 2 and all(form.width <= OFFSET for form in forms):
            return False
        return are_in_several_zones((times, clock) for _, times, clock in self._timetables())

    def _timetables(self) -> Iterator[tuple[str, Times, Clock | None]]:
        for symbol in self.symbols:
            times, read = self._mended(symbol)
            yield symbol, times.view("M8[us]"), self._clock(symbol, times, read)

    @property
    def symbols(self) -> list[str]:
        return sorted(self._pieces)

    @property
    def bar_size(self) -> int | None:
        """The size of most bars."""
        sizes: Counter[int] = Counter()
        for series in self.series:
            if series.bar_size:
                sizes[series.bar_size] += series.rows
        return sizes.most_common(1)[0][0] if sizes else None

    def chunks(self) -> Iterator[tuple[str, NDArray[np.datetime64], Values]]:
        """Yields (symbol, times, values), by symbol and then by time."""
        others = {}
        for symbol in self.symbols:
            times, read = self._mended(symbol)
            spacing = measure(times)
            others[symbol] = spacing.other_sizes
            if spacing.after_longest_gap is not None:
                self._count("gaps", spacing.gaps, f"{symbol} before {_shown(times[spacing.after_longest_gap])}")
            if clock := self._clock(symbol, times, read):
                self.clocks[symbol] = clock
            done, first, last, is_broken = 0, None, None, False
            for values in self._adjusted(read, splits := self._splits(symbol, times, read)):
                first = values[0].copy() if first is None else first
                is_broken = is_broken or may_break(values, values[0, 0] if last is None else last[3])
                yield symbol, times[done : done + len(values)].view("M8[us]"), values
                done, last = done + len(values), values[-1].copy()
            if is_broken:
                breaks = breaks_in(self._path(read, splits), self.settings.jumps)
                self._count_rows("likely_splits", symbol, times[breaks.jumps])
                self._count_rows("bad_prints", symbol, times[breaks.bad_prints])
            assert first is not None and last is not None
            self.series.append(SeriesFacts(symbol, done, spacing.size, _bar(times[0], first), _bar(times[-1], last)))
        usual = self.bar_size
        for series in self.series:
            count = others[series.symbol] if series.bar_size in (usual, None) else series.rows
            self._count("mixed_bar_sizes", count, series.symbol)

    def _count(self, rule: str, count: int, example: str) -> None:
        if count:
            self.repairs[rule] += count
            self.examples.setdefault(rule, example)

    def _count_rows(self, rule: str, symbol: str, times: NDArray[np.int64]) -> None:
        if len(times):
            self._count(rule, len(times), f"{symbol} at {_shown(times[0])}")

    def _clock(self, symbol: str, times: NDArray[np.int64], read: _Read) -> Clock | None:
        stamps = self._stamps.pop(symbol, None)
        written = np.array([stamps.get(time, time) for time in times.tolist()]) if stamps else times
        zone = self._pieces[symbol][0][1].form.zone
        if width_of(self._pieces[symbol]) > OFFSET:
            offsets = np.concatenate([values[:, OFFSET].copy() for values in read()])
        elif stamps:
            offsets = offsets_in(written, zone)
        else:
            return None if zone is None else Clock.of(zone)
        return Clock.following(times, offsets + (times - written))

    def _splits(self, symbol: str, times: NDArray[np.int64], read: _Read) -> Values | None:
        if self.settings.jumps != "splits":
            return None
        factors = split_factors(self._path(read, None))
        self._count_rows("splits", symbol, times[1:][factors[1:] != factors[:-1]])
        return factors

    def _path(self, read: _Read, splits: Values | None) -> Values:
        return np.concatenate([path_of(values) for values in self._adjusted(read, splits)])

    def _adjusted(self, read: _Read, splits: Values | None) -> Iterator[Values]:
        done = 0
        for values in read():
            if values.shape[1] > FACTOR and (values[:, FACTOR] != 1).any():
                values[:, :4] *= values[:, FACTOR, None]
                self.adjusted = True
            if splits is not None and ((own := splits[done : (done := done + len(values))]) != 1).any():
                values[:, :4] *= own[:, None]
                values[:, 4] /= own
                self.adjusted = True
            yield values[:, : len(FIELDS)]

    def _mended(self, symbol: str) -> tuple[NDArray[np.int64], _Read]:
        times, read = self._ordered(symbol)
        pieces = self._pieces[symbol]
        chunks = read() if self._needs_a_look or width_of(pieces) > FACTOR else None
        mending = judge(times, chunks, self.settings, any(run.form.has_own_factors for _, run in pieces))
        for rule, bars in mending.found.items():
            self._count_rows(rule, symbol, times[bars])
        self.repairs["non_positive_prices"] -= int(np.count_nonzero(mending.found.get("zero_bars", ())))
        if "filler_bars" in mending.found and times[-1] - times[0] < 14 * DAY:
            self.closed[symbol] = times[mending.found["filler_bars"]].tolist()
        return times if (kept := mending.kept) is None else times[kept], lambda: mending.applied(read())

    def _ordered(self, symbol: str) -> tuple[NDArray[np.int64], _Read]:
        pieces = self._pieces[symbol]
        width = width_of(pieces)
        times = _one_stamp_a_day(pieces, self._dated(symbol, read_times(pieces)))
        cutoff = np.inf if (last := self._ends.get(symbol, self.settings.cutoff)) is None else last
        if (times[1:] > times[:-1]).all() and times[-1] <= cutoff:
            return times, lambda: (read_values(chunk, width) for chunk in in_chunks(pieces))
        if len(kept := _of_one_size(pieces)) < len(pieces):
            pieces = self._pieces[symbol] = kept
            self._count("mixed_bar_sizes", len(times) - sum(run.rows for _, run in kept), symbol)
            times = read_times(pieces)
        written, times = times, true_times(times)
        if written is not times:
            self._count_rows("night_bars", symbol, written[written != times])
        order = np.argsort(times, kind="stable")
        times.sort()
        if times[-1] > cutoff >= times[0]:  # a bar that has moved to its trading date
            times, order = times[times <= cutoff], order[times <= cutoff]
        repeated = np.flatnonzero(times[1:] == times[:-1])
        if len(repeated):
            self._count_rows("duplicate_timestamps", symbol, times[repeated])
            self._refuse_conflicts(symbol, order[repeated], order[repeated + 1], times[repeated], len(times))
            times, order = np.delete(times, repeated), np.delete(order, repeated)
        return times, lambda: gathered(pieces, width, order)

    def _dated(self, symbol: str, times: NDArray[np.int64]) -> NDArray[np.int64]:
        zones = {run.form.zone for _, run in self._pieces[symbol]}
        zone = "UTC" if 0 in zones else self.settings.timezone
        is_utc = zone not in (None, "UTC") and are_midnights_in_utc(times, str(zone))
        if (dates := trading_dates(times, "UTC" if is_utc else zone, symbol)) is None:
            return times
        self._count_rows("utc_dates", symbol, dates[dates != times])
        stamps = converted(times, 0, str(zone)) if is_utc else times
        self._stamps[symbol] = dict(zip(dates.tolist(), stamps.tolist(), strict=True))
        return dates

    def _refuse_conflicts(
        self, symbol: str, dropped: NDArray[np.intp], kept: NDArray[np.intp], times: NDArray[np.int64], rows: int
    ) -> None:
        """Keeping one bar of each time would throw away a second symbol, or all of a day but its last bar."""
        if len(dropped) < max(5, rows / 3):
            return
        chunks = in_chunks(self._pieces[symbol])
        closes = np.concatenate([read_values(chunk, width_of(chunk))[:, 3].copy() for chunk in chunks])
        differ = ~np.isclose(closes[dropped], closes[kept], rtol=1e-6, atol=0)
        if np.count_nonzero(differ) >= max(5, rows / 3):
            raise InputError(
                f"{np.count_nonzero(differ):,} of the {rows:,} bars of {symbol} share their time with a bar of other"
                f" prices, first at {_shown(times[np.argmax(differ)])}: several series are being read as one",
                place=", ".join(dict.fromkeys(self._sources[symbol])),
                fix="name the column that tells them apart, with data.columns: {symbol: NAME} or {time: NAME};"
                " or keep one of the files",
            )


def _one_stamp_a_day(pieces: list[Piece], times: NDArray[np.int64]) -> NDArray[np.int64]:
    """One file may stamp a daily bar at midnight and another at the close. The first stamp read makes them repeats."""
    sizes = [sum(run.rows for _, run in own) for _, own in groupby(pieces, key=lambda piece: piece[0])]
    if len(sizes) < 2:
        return times
    files = np.split(times, np.cumsum(sizes[:-1]))
    if any(len(np.unique(own // DAY)) < len(own) for own in files):
        return times
    if not any(measure(np.sort(own)).size == DAY for own in files):
        return times
    _, first, dates = np.unique(times // DAY, return_index=True, return_inverse=True)
    return times[first][dates]


def _of_one_size(pieces: list[Piece]) -> list[Piece]:
    """Leaves out a daily file that covers the same time as an hourly one: its bars would land among the hours."""
    files = {path: list(group) for path, group in groupby(pieces, key=lambda piece: piece[0])}
    spans, rows = {}, Counter[int]()
    for path, own in files.items() if len(files) > 1 else ():
        times = np.sort(read_times(own))
        if len(times) >= _ENOUGH_TO_JUDGE and (size := measure(times).size):
            spans[path] = (size, times[0], times[-1])
            rows[size] += len(times)
    if len(rows) < 2:
        return pieces
    usual = rows.most_common(1)[0][0]
    covered = [(first, last) for size, first, last in spans.values() if size == usual]
    # A thin month of minute bars can have two minutes as its most common step.
    odd = {path: span for path, (size, *span) in spans.items() if max(size, usual) >= 4 * min(size, usual)}
    overlapping = {path for path, (start, end) in odd.items() if any(a < end and start < b for a, b in covered)}
    return [piece for piece in pieces if piece[0] not in overlapping]


def why_empty(table: ParsedTable) -> str:
    if "zero_bars" in table.counts:
        return "its prices are zeros, as in a file of funding rates"
    return table.passed_over or ("every bar has a blank cell" if table.counts else "it has a header and no rows")


def _bar(time: int, values: Values) -> dict[str, Any]:
    return {"timestamp": iso(time), **dict(zip(FIELDS, values.tolist(), strict=True))}
