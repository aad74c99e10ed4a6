"""Future timestamps that the user lists, read by the same rules as the bars' own."""

import re
from itertools import dropwhile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from stagetune.training.base.errors import InputError
from stagetune.training.files.text import open_text
from stagetune.training.forecasting.data.times import Times
from stagetune.training.forecasting.reading.cells.ambiguity import BadCell, StartOver, shown
from stagetune.training.forecasting.reading.cells.times import UNREAD, TimeReader
from stagetune.training.forecasting.reading.settings import Reading
from stagetune.training.sources.listing import list_files

_PADDING = " \t\n\u00a0,;\"'"
_LABEL = re.compile(r"""(?<=\d)["']?\s*[,;\t#]\s*["']?[^\W\d].*""")


def times_in_file(path: Path, settings: Reading) -> Times:
    """One a line. Blank lines, comments, a heading and a name after each are passed over."""
    if path.is_dir():
        raise InputError("this is a folder", place=str(path), fix="name a file with one timestamp a line")
    with open_text(list_files(str(path))[0], settings.encoding) as text:
        cells = {f"{path.name}, line {number}": line.strip(_PADDING) for number, line in enumerate(text, 1)}
    cells = {place: _LABEL.sub("", cell) for place, cell in cells.items() if cell and not cell.startswith("#")}
    cells = dict(dropwhile(lambda line: not any(map(str.isdigit, line[1])), cells.items()))
    return _read(pa.array(cells.values(), pa.string()), list(cells), path.name, settings)


def times_in_list(given: Any, settings: Reading) -> Times:
    try:
        column = pa.array(pd.Index(given).to_series())
    except (ValueError, TypeError) as error:
        raise InputError(f"these are not timestamps: {error}", place="at", fix="give a list of timestamps") from None
    return _read(column, [f"at[{place}]" for place in range(len(column))], "at", settings)


def _read(column: Any, places: list[str], name: str, settings: Reading) -> Times:
    fix = "list future timestamps, such as 2025-01-31 09:30, one after another"
    if not places:
        raise InputError("there is no timestamp in it", place=name, fix=fix)
    reader, times = TimeReader(settings.date_order, settings.timezone), None
    while times is None:
        try:
            times = reader.read(column)
        except StartOver:
            continue
        except BadCell as error:
            raise error.at(places.__getitem__) from None
    if len(unread := np.flatnonzero(times == UNREAD)):
        raise InputError(f"{shown(column[unread[0]].as_py())} is not a time", place=places[unread[0]], fix=fix)
    if ambiguity := reader.ambiguity():
        cell, orders = ambiguity
        cause = f"the date {shown(cell)} could be {' or '.join(orders)}"
        raise InputError(cause, place=name, fix="write the year first, or set data.date_order")
    return np.unique(times).astype("datetime64[us]")
