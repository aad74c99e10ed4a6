"""CSV and its relatives, a block of lines at a time.

Each block takes the fastest way that works: Arrow with typed columns, then Arrow with text columns, then Python's
csv module, which copes with ragged rows. So a footer or one odd cell slows only its own block.
"""

import io
import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import IO, Any

import pyarrow as pa
from pyarrow import csv as arrow_csv

from stagetune.training.base.errors import InputError
from stagetune.training.files.delimited import (
    DELIMITERS,
    MOST_COLUMNS,
    OPEN_QUOTE,
    QUOTE_FIX,
    check_width,
    split_rows,
    trial_split,
)
from stagetune.training.files.text import count_lines, utf8_blocks
from stagetune.training.forecasting.reading.cells.ambiguity import shown
from stagetune.training.forecasting.reading.cells.dates import looks_like_time
from stagetune.training.forecasting.reading.cells.numbers import count_numbers, is_number
from stagetune.training.forecasting.reading.containers.table import HEAD_ROWS, Batch, FastMark, text_batch
from stagetune.training.forecasting.reading.layout.table_layout import Row, TableLayout

LONGEST_LINE = 4 << 20
_BLOCK = 8 << 20
_ARROW_BLOCK = 2 << 20
_SEPARATORS = (*DELIMITERS, "，")
_SPACES = " "
_SHORT_HEAD = 36
_FIVE_NUMBERS = re.compile(r"(\D*+\d[\d.:/-]*+){5}")
_ONE_CELL = re.compile(rb'"(?:[^"]++|"")*+"')
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?")
_SPACED_CELL = re.compile(r'"([^"]*)"|((?i:adj close)|[^ \t]+)')


class Delimited:
    has_names = False
    symbol: str | None = None

    def __init__(self, name: str, stream: IO[bytes], encoding: str | None) -> None:
        self.name = name
        self._stream = stream
        self._encoding = encoding
        self._is_wrapped = False
        with closing(self._blocks()) as blocks:
            _, first = next(blocks, (1, b""))
            self._whole = first if len(first) < _BLOCK // 2 and next(blocks, None) is None else None
        lines = _first_lines(first)
        if not first or first.isspace():
            raise InputError("the file is empty", place=name, fix="fetch it again, or remove it")
        for number, line in enumerate(lines, 1):
            if len(line) >= MOST_COLUMNS:  # before any separator is tried, which takes time for every cell
                check_width(max(map(line.count, _SEPARATORS)) + 1, self._at(number))
                check_width(len(line.split()), self._at(number))
        if _is_wrapped(lines):
            self._is_wrapped, lines = True, _first_lines(_unwrapped(first))
        self.separator = _separator(lines)
        numbered = list(self._rows(lines, 1))
        self._lines = [line for line, _ in numbered] + [len(lines) + 1]
        self.head: Sequence[Row] = [row for _, row in numbered]

    def place(self, row: int) -> str:
        return self._at(self._lines[row])

    def batches(self, layout: TableLayout, fast_mark: FastMark) -> Generator[Batch, None, None]:
        if self._whole is not None:
            yield from self._parse(1, self._whole, layout, fast_mark())
            return
        blocks = self._blocks()

        def parse_next(mark: str | None) -> list[Batch] | None:
            block = next(blocks, None)
            return None if block is None else self._parse(*block, layout, mark)

        # One block ahead, so that Arrow is not idle while the bars before it are checked and written.
        with closing(blocks), ThreadPoolExecutor(1) as pool:
            coming = pool.submit(parse_next, fast_mark())
            while (batches := coming.result()) is not None:
                coming = pool.submit(parse_next, fast_mark())
                yield from batches

    def _parse(self, line: int, block: bytes, layout: TableLayout, mark: str | None) -> list[Batch]:
        batches = self._batches_of(line, block, layout, mark)
        if batches and not block.endswith((b"\n", b'"')):
            batches[-1] = replace(batches[-1], ends_open=True)
        return batches

    def _batches_of(self, line: int, block: bytes, layout: TableLayout, mark: str | None) -> list[Batch]:
        block = _unwrapped(block) if self._is_wrapped else block
        if line < (start := self._lines[len(layout.above)]):
            line, block = start, block[sum(map(len, islice(io.BytesIO(block), start - line))) :]
        table = (mark and self._with_arrow(block, layout, mark)) or self._with_arrow(block, layout, None)
        if table is None:
            return [self._with_python(block, line, layout)]
        batches, done = [], 0
        for batch in table.to_batches():
            columns = dict(zip(layout.columns.used, batch.columns, strict=True))
            batches.append(Batch(columns, partial(self._place_in, block, line, done)))
            done += batch.num_rows
        return batches

    def _at(self, line: int) -> str:
        return f"{self.name}, line {line}"

    def _place_in(self, block: bytes, line: int, before: int, row: int) -> str:
        filled = (number for number, text in enumerate(io.BytesIO(block), line) if text != b"\n")
        return self._at(next(islice(filled, before + row, None)))

    def _blocks(self) -> Generator[tuple[int, bytes], None, None]:
        """Yields (the number of its first line, whole lines)."""
        self._stream.seek(0)
        line, size = 1, 0
        held: list[bytes] = []
        for text in utf8_blocks(self._stream, self.name, self._encoding, LONGEST_LINE):
            size += len(text)
            if size < _BLOCK or not (cut := _last_row_end(held, text)):
                held.append(text)
                continue
            block = b"".join([*held, memoryview(text)[:cut]])
            yield line, block
            line, size, held = line + count_lines(block), len(text) - cut, [text[cut:]]
        if block := b"".join(held).rstrip(b"\x1a"):  # the end-of-file mark of DOS
            yield line, block

    def _with_arrow(self, block: bytes, layout: TableLayout, mark: str | None) -> Any | None:
        if len(self.separator.encode()) > 1 or self.separator == _SPACES:
            return None
        types = dict.fromkeys(layout.columns.used, pa.string())
        if mark:
            types |= dict.fromkeys(layout.columns.numbers, pa.float64()) | _time_type(layout)
            types |= dict.fromkeys(layout.columns.labels, pa.dictionary(pa.int32(), pa.string()))
        try:
            table = arrow_csv.read_csv(
                pa.py_buffer(block),
                arrow_csv.ReadOptions(
                    column_names=list(map(str, range(layout.width))),
                    block_size=_ARROW_BLOCK,
                    use_threads=len(block) > _ARROW_BLOCK and pa.cpu_count() > 1,
                ),
                arrow_csv.ParseOptions(delimiter=self.separator),
                arrow_csv.ConvertOptions(
                    column_types={str(column): kind for column, kind in types.items()},
                    include_columns=list(map(str, types)),
                    decimal_point=mark or ".",
                    null_values=["", "null", "NaN", "nan"],
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid:
            return None
        # A quote that is never closed would swallow rows without a word.
        if b'"' in block and table.num_rows != count_lines(block) + (not block.endswith(b"\n")):
            return None
        if mark and any(table[str(column)].null_count for column in layout.columns.when.columns):
            return None
        return table

    def _with_python(self, block: bytes, line: int, layout: TableLayout) -> Batch:
        lines, rows = [], []
        for number, row in self._rows(io.StringIO(block.decode(), newline="\n"), line):
            if row:
                lines.append(number)
                rows.append(self._checked(row, number, layout))
        return text_batch(rows, layout, lambda row: self._at(lines[row]))

    def _rows(self, lines: Iterable[str], first: int) -> Iterator[tuple[int, list[str]]]:
        if self.separator == _SPACES:
            yield from enumerate(map(_split_at_spaces, lines), first)
            return
        for line, row in split_rows(lines, self.separator, self.name, first):
            if "\n" in "".join(row) and any(_holds_rows(cell, self.separator) for cell in row):
                raise InputError(OPEN_QUOTE, place=self._at(line), fix=QUOTE_FIX)
            yield line, row

    def _checked(self, row: list[str], line: int, layout: TableLayout) -> Row:
        """A bar with too few or too many cells may have its numbers in the wrong columns, or cut short."""
        width = layout.width
        if len(row) == width:
            return row
        date = layout.columns.when.date[0]
        has_numbers = count_numbers(row[date + 1 :]) if date < len(row) and looks_like_time(row[date]) else 0
        if not has_numbers and (len(row) == 1 or 2 * len(row) < width):  # a note, which is judged by the date's cell
            return [" ".join(row) if column == date else "" for column in range(width)]
        if has_numbers or (count_numbers(row) >= 3 and not re.match(r"\s*[^\W\d]|#", row[0])):
            usual = layout.sample[0][len(row) :] if layout.sample else []
            too_short = len(row) <= layout.columns.used[-1] or any(map(is_number, usual))
            extra = row[width:]
            if too_short or any(map(is_number, extra)) or any(map(str.strip, row[max(width, len(layout.names)) :])):
                raise InputError(
                    f"{len(row)} cells where the table has {width}: {shown(self.separator.join(row))}",
                    place=self._at(line),
                    fix="correct or remove the line; a file that ends this way was probably cut short",
                )
        return row


def _first_lines(block: bytes) -> list[str]:
    """Few, if the bars start at once: with thousands of small files, looking at them is most of the work."""
    source = map(bytes.decode, io.BytesIO(block))
    lines = list(islice(source, _SHORT_HEAD))
    has_bars = all(_FIVE_NUMBERS.match(line) for line in lines[_SHORT_HEAD // 4 :: 8])
    return lines if has_bars else lines + list(islice(source, HEAD_ROWS))


def _is_wrapped(lines: Sequence[str]) -> bool:
    """Excel, set to another separator, takes a line for one cell, and saves it quoted or with empty cells after."""
    line = lines[len(lines) // 2].encode()
    bare = _unwrapped(line)
    return (
        bare != line
        and not (b";" in bare and line.rstrip().endswith(b";"))
        and bool(_FIVE_NUMBERS.match(bare.decode()))
    )


def _unwrapped(block: bytes) -> bytes:
    lines = (line.rstrip(b";") for line in block.split(b"\n"))
    return b"\n".join(line[1:-1].replace(b'""', b'"') if _ONE_CELL.fullmatch(line) else line for line in lines)


def _split_at_spaces(line: str) -> list[str]:
    return [quoted or bare for quoted, bare in _SPACED_CELL.findall(line.rstrip("\n"))]


def _holds_rows(cell: str, separator: str) -> bool:
    return any(count_numbers(line.replace('"', "").split(separator)) >= 3 for line in cell.split("\n")[1:])


def _last_row_end(held: Sequence[bytes], text: bytes) -> int:
    """Just after the last newline of `text` that is not inside quotes. A stray quote must not hold the block back."""
    cut = last = text.rfind(b"\n") + 1
    quotes = sum(part.count(b'"') for part in (*held, text[:cut]) if b'"' in part)
    for _ in range(100):
        if quotes % 2 == 0 or not cut:
            return cut or last
        earlier = text.rfind(b"\n", 0, cut - 1) + 1
        cut, quotes = earlier, quotes - text.count(b'"', earlier, cut)
    return last


def _separator(lines: Sequence[str]) -> str:
    """The one that leaves numbers between it. In a file with no bars, the most common one."""
    filled = [line for line in lines if not line.isspace()]
    probes = filled[:: max(1, len(filled) // 8)][::-1] + filled[:8]
    for separator in _SEPARATORS:
        rows = (row for line in probes if separator in line for row in trial_split([line], separator))
        if any(count_numbers(row) >= 3 and not _is_spaced(row, separator) for row in rows):
            return separator
    if any(count_numbers(_split_at_spaces(line), 4) >= 4 for line in probes):
        return _SPACES
    return max((",", *_SEPARATORS), key="".join(filled).count)


def _is_spaced(row: Row, separator: str) -> bool:
    """In "2024-02-20 1,100 1,200" the commas belong to the numbers."""
    return separator == "," and re.search(r"\d +\d{1,3}$", row[0]) is not None and not looks_like_time(row[0])


def _time_type(layout: TableLayout) -> dict[int, Any]:
    when = layout.columns.when
    if len(when.date) > 1 or not layout.sample:
        return {}
    cell = layout.sample[0][when.date[0]]
    if _ISO_TIME.fullmatch(cell):
        return {when.date[0]: pa.timestamp("us")}
    return {when.date[0]: pa.int64()} if re.fullmatch(r"[1-9]\d{7,18}", cell) else {}
