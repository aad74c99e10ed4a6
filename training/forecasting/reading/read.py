"""Bars for `predict` and `inspect`, under the same rules as in a run, with nothing kept."""

import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from stagetune.training.base.errors import InputError
from stagetune.training.files.packing import Readable, in_memory
from stagetune.training.forecasting.reading.containers.typed import frame_table
from stagetune.training.forecasting.reading.dataset import Dataset
from stagetune.training.forecasting.reading.parse_cache import Parser, ParseUnit, units
from stagetune.training.forecasting.reading.settings import FIELDS, Reading, is_price_file
from stagetune.training.forecasting.reading.summary import warnings
from stagetune.training.sources.listing import list_files

if TYPE_CHECKING:
    import pandas as pd

Tell = Callable[[str], None]


def read_bars(location: str, settings: Reading | None = None, tell: Tell | None = None) -> "pd.DataFrame":
    """The columns are symbol, timestamp and the six values, sorted by the first two. "-" is standard input.

    `tell` hears of each quality rule that applied. `attrs` has the dataset's `closed`, `clocks` and `adjusted`.
    """
    files = [in_memory("stdin", sys.stdin.buffer.read())] if location == "-" else price_files(location)[0]
    return _frame(units(files), settings, tell)


def bars_from_frame(frame: "pd.DataFrame", settings: Reading | None = None, tell: Tell | None = None) -> "pd.DataFrame":
    """`read_bars` for a DataFrame, whose times may be its index. Without a symbol column the symbol is "series"."""
    bars = _frame([ParseUnit("the DataFrame", [], lambda _: [frame_table("the DataFrame", frame)])], settings, tell)
    for by_symbol in (bars.attrs["closed"], bars.attrs["clocks"]):
        if "the DataFrame" in by_symbol:
            by_symbol["series"] = by_symbol.pop("the DataFrame")
    return bars.assign(symbol=bars["symbol"].replace("the DataFrame", "series"))


def price_files(location: str) -> tuple[Sequence[Readable], list[str]]:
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
        settings = settings or Reading()
        yield Dataset(Parser(Path(folder), settings).parse(wanted), settings)


def _frame(wanted: Sequence[ParseUnit], settings: Reading | None, tell: Tell | None) -> "pd.DataFrame":
    import pandas as pd

    with temporary_dataset(wanted, settings) as dataset:
        symbols, times, values = zip(*dataset.chunks(), strict=True)
    if tell:
        for warning in warnings(dataset):
            tell(warning)
    bars = pd.DataFrame(
        {
            "symbol": np.repeat(np.array(symbols, dtype=object), [len(chunk) for chunk in times]),
            "timestamp": np.concatenate(times),
            **dict(zip(FIELDS, np.concatenate(values).T, strict=True)),
        }
    )
    bars.attrs |= {"closed": dataset.closed, "clocks": dataset.clocks, "adjusted": dataset.adjusted}
    return bars
