"""Telling the tables that commands write from price bars: results are never data, and never replace any."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from stagetune.training.base.errors import InputError
from stagetune.training.config.schema import Config
from stagetune.training.files.packing import Readable, first_bytes, open_bytes
from stagetune.training.files.records import PARQUET_START, open_parquet
from stagetune.training.forecasting.reading.layout.names import key, recognise
from stagetune.training.forecasting.reading.price_files import is_price_file
from stagetune.training.forecasting.reading.settings import PRICES, Reading
from stagetune.training.pipeline.protection import protect_inputs
from stagetune.training.sources.listing import list_files

if TYPE_CHECKING:
    from stagetune.training.forecasting.reading.containers.table import RawTable

_FORECAST_COLUMNS = ("close_q05", "close_q50")
_PATH_COLUMNS = ["symbol", "path", "timestamp"]
_SCORE_COLUMNS = ("crps", "pinball", "mae", "net_return", "gross_return", "weight")
"""A user may keep such a column beside the prices, so these mark only a table that has no bars."""

_MAY_BE_RESULTS = re.compile("|".join([*_FORECAST_COLUMNS, *_SCORE_COLUMNS, "path"]))
_TITLE_ROWS = 10
_IMAGES = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


def is_results(table: "RawTable", settings: Reading) -> bool:
    """Whether it is a forecast, sampled paths, scores or a backtest."""
    # Someone may have put a title above it in a spreadsheet.
    header = next((row for row in table.head[:_TITLE_ROWS] if _MAY_BE_RESULTS.search(",".join(row))), [])
    names = [key(name) for name in header]
    if any(key(column) in names for column in _FORECAST_COLUMNS) or names[:3] == _PATH_COLUMNS:
        return True
    has_scores = any(key(column) in names for column in _SCORE_COLUMNS)
    roles = {meaning.role for meaning in map(recognise, header) if meaning}
    return has_scores and len(roles.intersection(PRICES)) < 2 and not _has_bars(table, settings)


def holds_results(file: Readable, settings: Reading) -> bool:
    """Quick for any other file. One that cannot be read is left for the reader to refuse."""
    try:
        if not _MAY_BE_RESULTS.search(_header(file)):
            return False
        from stagetune.training.forecasting.reading.containers.opening import tables

        return all(is_results(table, settings) for table in tables(file, settings))
    except InputError:
        return False


def is_earlier_output(path: Path) -> bool:
    return path.suffix.lower() in (*_IMAGES, ".html") or holds_results(list_files(str(path))[0], Reading())


def protect_prices(
    outputs: Iterable[Path | None], locations: Iterable[str | Path | None], config: Config | None = None
) -> None:
    """`protect_inputs` for forecasting. It also refuses to replace bars that no config at hand names."""
    named = list(filter(None, outputs))
    protect_inputs(named, locations, is_earlier_output, config)
    for output in filter(Path.is_file, named):
        if _holds_bars(list_files(str(output))[0], Reading()):
            raise InputError("the output would replace price bars", place=str(output), fix="choose another name")


def _header(file: Readable) -> str:
    with open_bytes(file) as stream:
        if not (start := first_bytes(stream, 2048)).startswith(PARQUET_START):
            return start.replace(b"\0", b"").decode("latin-1")
        with open_parquet(stream, file.name) as parquet:
            return ",".join(parquet.schema.names)


def _holds_bars(file: Readable, settings: Reading) -> bool:
    from stagetune.training.forecasting.reading.containers.opening import tables

    try:
        found = tables(file, settings) if is_price_file(file) else ()
        return any(_has_bars(table, settings) and not is_results(table, settings) for table in found)
    except InputError:
        return False


def _has_bars(table: "RawTable", settings: Reading) -> bool:
    from stagetune.training.forecasting.reading.layout.header import find_layout

    try:
        find_layout(table, settings.columns or {})
    except InputError:
        return False
    return True
