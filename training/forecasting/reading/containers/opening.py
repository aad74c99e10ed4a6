"""Turns a file into tables, by what its first bytes say it is."""

from collections.abc import Iterator, Sequence
from typing import IO

from stagetune.training.base.errors import InputError
from stagetune.training.files.packing import Readable, first_bytes, plain_name, unpacked
from stagetune.training.files.records import PARQUET_START
from stagetune.training.forecasting.reading.containers.delimited import Delimited
from stagetune.training.forecasting.reading.containers.json_tables import JsonTable, json_tables
from stagetune.training.forecasting.reading.containers.qlib import find_instruments
from stagetune.training.forecasting.reading.containers.table import RawTable
from stagetune.training.forecasting.reading.containers.typed import feather_table, parquet_table, pickled_tables
from stagetune.training.forecasting.reading.containers.workbook import Sheet, sheets
from stagetune.training.forecasting.reading.layout.covariates import layout_without_prices
from stagetune.training.forecasting.reading.layout.header import find_layout
from stagetune.training.forecasting.reading.price_files import is_json, is_price_file
from stagetune.training.forecasting.reading.settings import Reading

DEEPEST_ARCHIVE = 3
_PICKLE_STARTS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")
_NOT_READ = {
    b"\xd0\xcf\x11\xe0": "an old Excel file (xls), or a workbook with a password",
    b"\x89HDF": "an HDF5 file",
    b"SQLite format": "an SQLite database",
    b"7z\xbc\xaf": "a 7z archive",
    b"Rar!": "a RAR archive",
    b"<!doctype html": "a web page, as a failed download leaves",
    b"<html": "a web page, as a failed download leaves",
    b"<?xml": "an XML file",
    b"version https://git-lfs": "a Git LFS pointer, not the data it points to",
}


def tables(file: Readable, settings: Reading, depth: int = 0) -> Iterator[RawTable]:
    """Each table must be read before the next is asked for."""
    with unpacked(file) as inside:
        if not isinstance(inside, list):
            yield from _tables_in(file.name, inside, settings)
            return
        if depth == DEEPEST_ARCHIVE:
            raise InputError(f"archives are nested over {depth} deep", place=file.name, fix="unpack them")
        instruments, others = find_instruments(sorted(filter(is_price_file, inside), key=lambda each: each.name))
        if not instruments and not others:
            raise InputError("the archive holds no price files", place=file.name, fix="check that it is the right one")
        yield from (table for instrument in instruments for table in instrument.tables(settings))
        for member in others:
            yield from tables(member, settings, depth + 1)


def _tables_in(name: str, stream: IO[bytes], settings: Reading) -> Iterator[RawTable]:
    start = first_bytes(stream, 2048)
    for mark, kind in _NOT_READ.items():
        if start.lstrip().lower().startswith(mark.lower()):
            raise InputError(f"this is {kind}", place=name, fix="export the bars as CSV, Parquet or xlsx")
    if start.startswith(PARQUET_START):
        with parquet_table(name, stream) as table:
            yield table
    elif start.startswith(_PICKLE_STARTS) or plain_name(name).lower().endswith((".pkl", ".pickle")):
        yield from pickled_tables(name, stream, settings.trust_pickle)
    elif start.startswith(b"PK\x03\x04"):
        yield from _with_bars(sheets(name, stream), name, settings)
    elif start.startswith(b"ARROW1"):
        yield feather_table(name, stream)
    elif is_json(start):
        yield from _with_bars(json_tables(name, stream, settings.encoding), name, settings)
    else:
        yield Delimited(name, stream, settings.encoding)


def _with_bars(found: Sequence[Sheet | JsonTable], name: str, settings: Reading) -> Sequence[RawTable]:
    """Passes over covers, notes and summaries. With several tables of bars, each is named like a file in a folder."""
    kept, errors = [], []
    for table in found:
        try:
            find_layout(table, settings.columns or {})
            kept.append(table)
        except InputError as error:
            if layout_without_prices(table, settings):
                kept.append(table)
            errors.append((len(table.head), error))
    if not kept:
        empty = InputError("it holds no table, or only hidden ones", place=name, fix="check that it is the right file")
        raise max(errors, key=lambda pair: pair[0], default=(0, empty))[1]
    for table in kept if len(kept) > 1 else ():
        table.name = f"{name}/{table.title}"
    return kept
