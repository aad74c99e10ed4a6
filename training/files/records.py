"""Records from a JSON list, JSON Lines, Parquet or Arrow, told apart by content and streamed."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import IO, Any, TextIO

from stagetune.training.base.errors import InputError
from stagetune.training.files.delimited import check_width
from stagetune.training.files.packing import Readable, damage_named, first_bytes, open_bytes, plain_name, random_access
from stagetune.training.files.text import LONGEST_LINE, open_text

PARQUET_START = b"PAR1"
_ARROW_FILE, _ARROW_STREAM = b"ARROW1", b"\xff\xff\xff\xff"
_COLUMNAR = (PARQUET_START, _ARROW_FILE, _ARROW_STREAM)
JSON_LINES = (".jsonl", ".ndjson")
RECORD_SUFFIXES = (".json", *JSON_LINES, ".parquet", ".pq", ".arrow")
_SPACE = re.compile(r"[\s\ufeff\x1a]*")  # with the marks that joining files and old editors leave between records
_LIST_OF_RECORDS = re.compile(r"\[\s*[{\]]")
_CHUNK = 1 << 20
_ROWS = 1024
_WRITE_AGAIN = "check that it is complete, or write it again"


def holds_records(file: Readable) -> bool:
    """Whether its name says that `read_records` is the reader for it."""
    return plain_name(file.name).lower().endswith(RECORD_SUFFIXES)


def is_columnar(file: Readable) -> bool:
    """Whether it is Parquet or Arrow, where each object has the keys of all the others, as null."""
    with open_bytes(file) as stream:
        return first_bytes(stream).startswith(_COLUMNAR)


def read_records(file: Readable, encoding: str | None = None) -> Iterator[tuple[str, Any]]:
    """Yields (place, record). The place names the file and the line or row, ready for an InputError.

    A record is whatever JSON value stands there, so check its type. A lone object is one record.
    """
    with open_bytes(file) as stream:
        if first_bytes(stream).startswith(_COLUMNAR):
            rows = (row for batch in _batches(stream, file.name) for row in batch.to_pylist())
            yield from ((f"{file.name}, row {number}", row) for number, row in enumerate(rows, 1))
            return
    with open_text(file, encoding, longest_line=None) as text:
        yield from _JsonReader(text, file.name).records()


def _batches(stream: IO[bytes], name: str) -> Iterator[Any]:
    import pyarrow as pa

    if (start := first_bytes(stream)).startswith(PARQUET_START):
        with open_parquet(stream, name) as parquet:
            yield from parquet_batches(parquet, name, _ROWS)
        return
    with random_access(stream) as seekable, damage_named(name, "the Arrow file is damaged", _WRITE_AGAIN):
        is_file = start.startswith(_ARROW_FILE)
        reader = pa.ipc.open_file(seekable) if is_file else pa.ipc.open_stream(seekable)
        check_width(len(reader.schema), name)
        for batch in map(reader.get_batch, range(reader.num_record_batches)) if is_file else reader:
            yield from (batch.slice(first, _ROWS) for first in range(0, len(batch), _ROWS))


@contextmanager
def open_parquet(stream: IO[bytes], name: str) -> Iterator[Any]:
    import pyarrow.parquet as pq

    with random_access(stream) as seekable:
        with damage_named(name, "the Parquet file is damaged", _WRITE_AGAIN):
            parquet = pq.ParquetFile(seekable, buffer_size=_CHUNK, pre_buffer=False)
        check_width(parquet.metadata.num_columns, name)
        yield parquet


def parquet_batches(parquet: Any, name: str, rows: int, columns: Sequence[str] | None = None) -> Iterator[Any]:
    with damage_named(name, "the Parquet file is damaged", _WRITE_AGAIN):
        yield from parquet.iter_batches(rows, columns=columns, use_threads=False)


class _JsonReader:
    """Feeds `json` one record at a time. They may follow each other (JSON Lines, or indented) or stand in one list.

    pandas and Arrow load a list whole, force each key to one type, and cannot name the line of a record.
    """

    def __init__(self, text: TextIO, name: str) -> None:
        self._text = text
        self._name = name
        self._buffer = ""
        self._at = 0
        self._line = 1
        self._decoder = json.JSONDecoder(strict=False)  # a raw tab in a string has only one meaning

    def records(self) -> Iterator[tuple[str, Any]]:
        is_json_lines = plain_name(self._name).lower().endswith(JSON_LINES)  # where a list may be one record
        while start := self._peek():
            if start == "[" and (not is_json_lines or _LIST_OF_RECORDS.match(self._buffer, self._at)):
                yield from self._items()
            else:
                yield self._place(), self._value()

    def _items(self) -> Iterator[tuple[str, Any]]:
        self._advance(self._at + 1)
        number = 0
        while self._peek() != "]":
            number += 1
            yield f"{self._place()}, record {number}", self._value()
            if (separator := self._peek()) == ",":
                self._advance(self._at + 1)
            elif separator != "]":
                raise self._error("expected , or ] after a record" if separator else "the file ends inside the list")
        self._advance(self._at + 1)

    def _place(self) -> str:
        return f"{self._name}, line {self._line}"

    def _error(self, cause: str) -> InputError:
        return InputError(f"not valid JSON: {cause}", place=self._place(), fix="correct it, or export the file again")

    def _advance(self, to: int) -> None:
        self._line += self._buffer.count("\n", self._at, to)
        self._at = to

    def _read_more(self) -> bool:
        held = len(self._buffer) - self._at
        if held > LONGEST_LINE:
            raise self._error(f"one record is longer than {LONGEST_LINE >> 20} MB")
        if more := self._text.read(max(_CHUNK, held)):
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)

    def _peek(self) -> str:
        while True:
            space = _SPACE.match(self._buffer, self._at)
            assert space is not None
            self._advance(space.end())
            if self._at < len(self._buffer) or not self._read_more():
                return self._buffer[self._at : self._at + 1]

    def _value(self) -> Any:
        while True:
            try:
                value, end = self._decoder.raw_decode(self._buffer, self._at)
            except json.JSONDecodeError as error:
                maybe_cut = error.msg.startswith("Unterminated") or error.pos > len(self._buffer) - 16
                if maybe_cut and self._read_more():
                    continue
                self._advance(min(error.pos, len(self._buffer.rstrip())))
                raise self._error(error.msg.removesuffix(" at").removesuffix(" starting").lower()) from None
            except (RecursionError, ValueError):
                raise self._error("it is nested too deeply, or holds an absurdly long number") from None
            if end < len(self._buffer) - 16 or not self._read_more():  # a number could go on in the next chunk
                self._advance(end)
                return value
