"""Bars read under the same rules as in a run, with nothing kept."""

import hashlib
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from stagetune.training.base.errors import InputError
from stagetune.training.base.hashing import digest_json
from stagetune.training.files.packing import in_memory
from stagetune.training.forecasting.data.bars import TIME, VALUE, Bars
from stagetune.training.forecasting.data.series import Series
from stagetune.training.forecasting.reading.containers.typed import frame_table
from stagetune.training.forecasting.reading.dataset import Dataset
from stagetune.training.forecasting.reading.parse_cache import Parser, ParseUnit, units
from stagetune.training.forecasting.reading.price_files import is_price_file
from stagetune.training.forecasting.reading.settings import Reading
from stagetune.training.forecasting.reading.summary import warnings
from stagetune.training.sources.listing import list_files
from stagetune.training.sources.source import SourceFile

if TYPE_CHECKING:
    import pandas as pd

Tell = Callable[[str], None]
_FRAME = "the DataFrame"


def load_bars(source: "str | pd.DataFrame", settings: Reading | None = None, tell: Tell | None = None) -> Bars:
    """From a location, "-" for standard input, or a DataFrame, whose times may be its index.

    A DataFrame without a symbol column has the symbol "series". `tell` hears of each quality rule that applied.
    """
    return bars_in(units_of(source), settings, tell)


def units_of(source: "str | pd.DataFrame") -> list[ParseUnit]:
    if not isinstance(source, str):
        return [ParseUnit(_FRAME, [], lambda _: [frame_table(_FRAME, source)])]
    return units([in_memory("stdin", sys.stdin.buffer.read())] if source == "-" else price_files(source)[0])


def bars_in(wanted: Sequence[ParseUnit], settings: Reading | None, tell: Tell | None) -> Bars:
    series, closed = [], {}
    with temporary_dataset(wanted, settings) as dataset:
        for symbol, chunks in groupby(dataset.chunks(), key=itemgetter(0)):
            _, times, values = zip(*chunks, strict=True)
            name, clock = "series" if symbol == _FRAME else symbol, dataset.clocks.get(symbol)
            series.append(Series(name, np.concatenate(times), np.concatenate(values), clock, dataset.settings.jumps))
            if symbol in dataset.closed:
                closed[name] = dataset.closed[symbol]
    if tell:
        for warning in warnings(dataset):
            tell(warning)
    return Bars(series, dataset.adjusted, closed)


def price_files(location: str) -> tuple[Sequence[SourceFile], list[str]]:
    """The files to read, and the names of the others."""
    listed = list_files(location)
    if not (files := [file for file in listed if is_price_file(file)]):
        cause = f"found no price file, only {', '.join(file.name for file in listed[:3])}"
        fix = "use CSV, Parquet, xlsx, a Qlib folder, or JSON with rows or records that have all four prices"
        raise InputError(cause, place=location, fix=fix)
    return files, [file.name for file in listed if not is_price_file(file)]


@contextmanager
def temporary_dataset(wanted: Sequence[ParseUnit], settings: Reading | None) -> Iterator[Dataset]:
    with tempfile.TemporaryDirectory(prefix="stagetune-") as folder:
        yield Dataset.of(lambda own: Parser(Path(folder), own).parse(wanted), settings or Reading())


def digest_of_bars(files: Sequence[SourceFile], settings: Reading) -> str:
    """What names the data when `data.until` is set: the bars that are left, and not the files that hold them.

    One hash for each array, since where the reader ends a chunk may depend on later rows.
    """
    times_hash, values_hash = hashlib.sha256(), hashlib.sha256()
    rows: dict[str, int] = {}
    with temporary_dataset(units(files), settings) as dataset:
        for symbol, times, values in dataset.chunks():
            rows[symbol] = rows.get(symbol, 0) + len(times)
            times_hash.update(np.asarray(times, TIME).tobytes())
            values_hash.update(np.asarray(values, VALUE).tobytes())
    clocks = {symbol: vars(clock) for symbol, clock in dataset.clocks.items()}
    return digest_json([rows, clocks, times_hash.hexdigest(), values_hash.hexdigest()])
