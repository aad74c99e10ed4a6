"""Reads one table into bars: the layout from its first rows, then batch after batch."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.reading.cells.ambiguity import BadCell, StartOver, shown
from stagetune.training.forecasting.reading.cells.numbers import NumberReader, count_numbers, is_blank
from stagetune.training.forecasting.reading.cells.times import UNREAD, TimeReader
from stagetune.training.forecasting.reading.containers.table import Batch, RawTable
from stagetune.training.forecasting.reading.containers.typed import texts
from stagetune.training.forecasting.reading.instruments import Labels
from stagetune.training.forecasting.reading.layout.covariates import layout_without_prices, named_columns
from stagetune.training.forecasting.reading.layout.evidence import cells
from stagetune.training.forecasting.reading.layout.header import find_layout
from stagetune.training.forecasting.reading.layout.names import key
from stagetune.training.forecasting.reading.layout.table_layout import PriceColumns, Row, TableLayout
from stagetune.training.forecasting.reading.results import is_results
from stagetune.training.forecasting.reading.rules import quality
from stagetune.training.forecasting.reading.rules.last_line import is_cut
from stagetune.training.forecasting.reading.rules.mending import factors_of
from stagetune.training.forecasting.reading.rules.quality import NEEDS_A_LOOK, OFFSET, Values
from stagetune.training.forecasting.reading.settings import FIELDS, PRICES, Reading
from stagetune.training.forecasting.reading.spill import ALL_LATER, UNNAMED, Form, ParsedTable, Spill

_DIGITS = re.compile(r"\d+")
_THOUSANDS, _DECIMAL_COMMA = re.compile(r"[1-9]\d{0,2},\d{3}"), re.compile(r",\d\d?$")
_SUMMARY = re.compile(
    r"\W*((grand |sub)?totals?|sum|summe|gesamt|average|avg|mean|median|min(imum)?|max(imum)?|highest|lowest|count)\b.*"
    r"|\W*(合计|总计|小计|平均|合計).*",
    re.IGNORECASE,
)


class AmbiguousDates(InputError):
    """Another file with the same columns may settle it."""

    header: str = ""

    read_beside: Sequence[ParsedTable] = ()
    """The other tables of the same archive."""


def read_table(table: RawTable, settings: Reading, spill: Spill) -> ParsedTable:
    if is_results(table, settings):
        return ParsedTable(table.name, {}, passed_over="it is a forecast, or its scores")
    try:
        layout = find_layout(table, settings.columns or {})
    except InputError:
        if not layout_without_prices(table, settings):
            raise
        return ParsedTable(table.name, {}, passed_over="it holds covariates", has_bars=False)
    if "closeq05" in map(key, layout.names):  # someone has put a title above it
        return ParsedTable(table.name, {}, passed_over="it is a forecast")
    if rows := _first_rows_until(table, layout, settings):
        layout = find_layout(table, settings.columns or {}, [*layout.above, *rows])
    covariates = named_columns(layout.names, settings).values()
    if like := [layout.name(column) for column in layout.columns.series[0].like_volumes if column not in covariates]:
        raise InputError(
            f"no column is known as the volume, but {' or '.join(map(shown, like[:3]))} could be it",
            place=table.name,
            fix=f"say so with data.columns: {{volume: {like[0]}}}, or {{volume: none}} if there is none",
        )
    if not settings.decimal:
        _refuse_two_uses_of_a_comma(table.name, layout)
    if settings.adjust:
        layout = replace(layout, columns=layout.columns.adjusting())
    numbers = NumberReader(settings.decimal, table.separator)
    times = TimeReader(settings.date_order, settings.timezone, layout.columns.when.utc)
    if not table.has_names:
        prices = [layout.columns.series[0].columns[role] for role in PRICES]
        numbers.preview(row[column] for row in layout.sample for column in prices)
    while True:
        try:
            return _TableReader(table, layout, numbers, times, spill, settings).read()
        except StartOver:
            spill.drop_table()


def refuse_ambiguity(table: RawTable, layout: TableLayout, numbers: NumberReader, times: TimeReader) -> str:
    """Once the table is read. Returns what tables with the same columns have in common."""

    def place_of(cell: str) -> str:
        rows = (index for index, row in enumerate(table.head) if any(cell.strip() in each for each in row))
        row = next((row for row in rows if row >= len(layout.above)), None)
        return table.name if row is None else table.place(row)

    header = ",".join(map(key, layout.names)) or str(layout.width)
    if cell := numbers.ambiguity():
        cause = f"{shown(cell)} could have a decimal mark or a thousands mark, and no other number shows which"
        raise InputError(cause, place=place_of(cell), fix="set data.decimal to point or comma")
    if ambiguity := times.ambiguity():
        cell, orders = ambiguity[0], " or ".join(ambiguity[1])
        cause = f"the date {shown(cell)} could be {orders}, and no other date in the column shows which"
        undecided = AmbiguousDates(cause, place=place_of(cell), fix=f"set data.date_order to {orders}")
        undecided.header = header
        raise undecided
    return header


def _first_rows_until(table: RawTable, layout: TableLayout, settings: Reading) -> Sequence[Row]:
    """Bars after `data.until` have no say in which column is which. The newest may come first, so read on."""
    if (cutoff := settings.cutoff) is None or not layout.sample:
        return []
    reader = TimeReader(settings.date_order, settings.timezone, layout.columns.when.utc)
    while True:
        with suppress(StartOver):
            return _first_rows(table, layout, reader, cutoff)


def _first_rows(table: RawTable, layout: TableLayout, reader: TimeReader, cutoff: int) -> Sequence[Row]:
    whole_rows = replace(layout, columns=replace(layout.columns, also=range(layout.width)))
    rows: list[Row] = []
    with closing(table.batches(whole_rows, lambda: None)) as batches:
        for batch in batches:
            try:
                times = reader.read_row_times(batch.columns, layout.columns.when)
            except BadCell as error:
                raise error.at(batch.place) from None
            wanted = np.flatnonzero((times != UNREAD) & (times <= cutoff))[: len(layout.sample) - len(rows)]
            rows += zip(*(texts(column.take(wanted)) for column in batch.columns.values()), strict=True)
            if len(rows) == len(layout.sample):
                break
    return rows


def _refuse_two_uses_of_a_comma(name: str, layout: TableLayout) -> None:
    columns = layout.columns.series[0].columns
    volumes = cells(layout.sample, columns["volume"], 30) if "volume" in columns else []
    closes = cells(layout.sample, columns["close"], 30)
    if len(volumes) >= 10 and all(map(_THOUSANDS.fullmatch, volumes)) and any(map(_DECIMAL_COMMA.search, closes)):
        cause = f"the prices have a decimal comma, but in every volume it could mark thousands: {shown(volumes[0])}"
        raise InputError(cause, place=name, fix="take the thousands marks out, or set data.decimal to comma")


@dataclass
class _TableReader:
    table: RawTable
    layout: TableLayout
    numbers: NumberReader
    times: TimeReader
    spill: Spill
    settings: Reading

    def __post_init__(self) -> None:
        self._cutoff = self.settings.cutoff
        self._counts: Counter[str] = Counter()
        self._labels = Labels(self.layout.columns, self.spill)
        self._adjustments = {role for one in self.layout.columns.series for role in one.columns} - set(FIELDS)
        self._has_offsets = len(self.times.zones) > 1
        self._covariates = named_columns(self.layout.names, self.settings).values()
        self._has_volume = False
        self._seen_bars = False
        self._has_later = False
        self._stray_text: InputError | None = None  # a line of text, which is fine unless more bars follow it

    def read(self) -> ParsedTable:
        with closing(self.table.batches(self.layout, self.numbers.fast_mark)) as batches:
            for batch in batches:
                try:
                    self._read_batch(batch)
                except BadCell as error:
                    raise error.at(batch.place) from None
        return self._finished(refuse_ambiguity(self.table, self.layout, self.numbers, self.times))

    def _finished(self, header: str) -> ParsedTable:
        layout = self.layout
        needs_a_look = self._counts.pop(NEEDS_A_LOOK, 0) > 0
        parsed = ParsedTable(
            self.table.name,
            layout.describe(),
            header,
            self.times.order,
            dict(+self._counts),
            unused=layout.unused(self._covariates),
            can_adjust=any(series.adjustments for series in layout.columns.series),
            has_volume=self._has_volume,
            needs_a_look=needs_a_look,
            form=Form(
                OFFSET + 1 if self._has_offsets else len(FIELDS) + bool(self._adjustments),
                None if self._has_offsets else next(iter(self.times.zones), None),
                "adj_factor" in self._adjustments,
            ),
        )
        self.spill.finish_table(parsed)
        if self._has_later and not parsed.rows:
            parsed.passed_over = ALL_LATER
        _refuse_misread(parsed)
        return parsed

    def _read_batch(self, batch: Batch) -> None:
        columns = batch.columns
        if not len(times := self.times.read_row_times(columns, self.layout.columns.when)):
            return
        if len(self.times.zones) > 1 and not self._has_offsets:
            raise StartOver  # to keep an offset with each bar
        offsets = self.times.offsets(times) if self._has_offsets else None
        rows, last = self._rows_with_bars(batch, times == UNREAD), len(times) - 1
        if self._cutoff is not None and (later := times > self._cutoff).any():
            self._has_later = True
            rows = np.flatnonzero(~later & (times != UNREAD))
        if rows is not None:
            columns, times = {number: column.take(rows) for number, column in columns.items()}, times[rows]
            offsets = None if offsets is None else offsets[rows]
        try:
            ends_open = batch.ends_open and len(times) > 0 and (rows is None or rows[-1] == last)
            self._read_bars(columns, times, offsets, ends_open)
        except BadCell as error:
            error.row = error.row if rows is None else int(rows[error.row])
            raise

    def _rows_with_bars(self, batch: Batch, unread: NDArray[np.bool_]) -> NDArray[np.intp] | None:
        """None if all of them. A row without a time must be blank, a repeated header, or a note outside the table."""
        previous = -1
        others = np.flatnonzero(unread)
        listed = {n: column.take(others).to_pylist() for n, column in batch.columns.items()} if len(others) else {}
        for index, row in enumerate([*others.tolist(), len(unread)]):
            if row > previous + 1:
                if self._stray_text:
                    raise self._stray_text
                self._seen_bars = True
            if row < len(unread):
                cells = {number: "" if own[index] is None else str(own[index]) for number, own in listed.items()}
                self._check_row_without_time(cells, batch, row)
            previous = row
        return np.flatnonzero(~unread) if len(others) else None

    def _check_row_without_time(self, cells: Mapping[int, str], batch: Batch, row: int) -> None:
        columns = self.layout.columns
        when = " ".join(cells[column] for column in columns.when.columns).strip()
        text = " ".join(filter(None, map(str.strip, cells.values())))
        if not key(text) or (text.startswith("#") and not is_blank(when) and "##" not in when):
            return
        if any(self._repeats(cells, above) for above in self.layout.above):
            self._stray_text = None  # files were joined end to end, each with its titles and footer
            return
        if any(_SUMMARY.fullmatch(cell) for cell in cells.values()):
            return
        if count_numbers(cells[column] for column in columns.numbers) >= 3:
            if not all(is_blank(cells[column]) for column in columns.when.columns):
                fix = "correct it, or name the right column with data.columns: {timestamp: NAME}"
                raise BadCell(row, f"{shown(when)} is not a date or time", fix)
            self._counts["blank_cells"] += 1
        elif len(_DIGITS.findall(text)) >= 7 and sum(map(str.isalpha, text)) < len(text) / 5:
            cause = f"{shown(text)} looks like a bar, but does not fit the table"
            raise BadCell(row, cause, "write every row with the same separator and columns")
        elif self._seen_bars and not self._stray_text and not all(map(is_blank, cells.values())):
            cause = f"{shown(text)} is not a bar, and it is in the middle of the table"
            self._stray_text = InputError(cause, place=batch.place(row), fix="correct or remove the line")

    def _repeats(self, cells: Mapping[int, str], above: Sequence[str]) -> bool:
        if len(above) == 1:
            return key("".join(cells.values())) == key(above[0])
        return all(key(cell) == key(above[column] if column < len(above) else "") for column, cell in cells.items())

    def _read_bars(
        self, columns: Mapping[int, Any], times: NDArray[np.int64], offsets: Values | None, ends_open: bool
    ) -> None:
        layout = self.layout.columns
        for series in layout.series:
            symbol = series.symbol or self.table.symbol or UNNAMED
            codes = self._labels.codes(columns, symbol)
            values = {role: self._read_numbers(columns, role, column) for role, column in series.columns.items()}
            rows = slice(len(times))
            if ends_open and is_cut(self.layout, series, columns, times, values):
                self._counts["cut_lines"] += 1
                rows = slice(-1)
            values |= {} if offsets is None else {"offset": offsets}
            values = {role: column[rows] for role, column in values.items()}
            self._add(series, codes if isinstance(codes, int) else codes[rows], times[rows], values)

    def _add(
        self, series: PriceColumns, codes: int | NDArray[np.int32], times: NDArray[np.int64], values: dict[str, Values]
    ) -> None:
        values |= quality.with_signs_undone(values, self._counts)
        if "adj_close" in values:
            values["factor"] = factors_of(values["close"], values.pop("adj_close"))
            if self.settings.adjust is True:
                values["close"] = np.where(np.isnan(values["factor"]), np.nan, values["close"])
        elif self._adjustments or self._has_offsets:
            values["factor"] = values.pop("adj_factor", np.full(len(times), np.nan))
        if not isinstance(codes, int) and (codes < 0).any():
            values["close"] = np.where(codes < 0, np.nan, values["close"])
        zeros = self._counts["zero_bars"]
        kept, bars = quality.repaired(values, series.volume_in_quote, self._counts)
        if kept is not None:
            # In a wide table, a symbol's cells are all blank whenever only the others traded. A row may also be
            # there for its covariates alone.
            must_be_bars = len(self.layout.columns.series) == 1 and not self._covariates
            present = ~np.isnan([values[role] for role in PRICES]).all(axis=0) | must_be_bars
            self._counts["blank_cells"] += int(np.count_nonzero(present & ~kept)) - (self._counts["zero_bars"] - zeros)
            codes, times = codes if isinstance(codes, int) else codes[kept], times[kept]
        self._has_volume = self._has_volume or bool(bars[:, FIELDS.index("volume")].any())
        self.spill.add(codes, times, bars)

    def _read_numbers(self, columns: Mapping[int, Any], role: str, column: int) -> NDArray[np.float64]:
        try:
            return self.numbers.read(columns[column], role in PRICES)
        except BadCell as error:
            fix = error.fix if role in FIELDS else f"{error.fix}; data.adjust: false leaves the column unread"
            raise BadCell(error.row, f"in {self.layout.name(column)}, {error.cause}", fix) from None
        except pa.ArrowException:
            cause = f"{self.layout.name(column)} holds {columns[column].type} values, not numbers"
            raise BadCell(0, cause, f"name the right column with data.columns: {{{role}: NAME}}") from None


def _refuse_misread(table: ParsedTable) -> None:
    """A flaw in most bars is a flaw of the columns."""
    most = {rule for rule, count in table.counts.items() if table.rows >= 10 and 2 * count > table.rows}
    fix = "correct the header, or say which column is which with data.columns"
    if "high_below_low" in most:
        cause = f"the high is below the low in most bars, so {table.columns['high']} is probably not the high"
        raise InputError(cause, place=table.name, fix=fix)
    if "outside_high_low" in most:
        names = ", ".join(table.columns[role] for role in PRICES)
        cause = f"most bars open or close outside their own range, so {names} do not belong together"
        raise InputError(cause, place=table.name, fix=f"{fix}; data.adjust applies an adjusted close to all four")
