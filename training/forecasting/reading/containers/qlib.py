"""Qlib's binary folders: a calendar, and for each symbol and field a file of float32 values.

A field's first value is the place of its second in the calendar.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from stagetune.training.base.errors import InputError
from stagetune.training.files.packing import Readable
from stagetune.training.files.text import open_text
from stagetune.training.forecasting.reading.containers.typed import Typed, arrow_table
from stagetune.training.forecasting.reading.price_files import QLIB_CALENDAR, QLIB_FIELD
from stagetune.training.forecasting.reading.settings import PRICES, Reading

_DUMP_AGAIN = "dump the Qlib folder again"


@dataclass
class Calendar:
    file: Readable

    @cached_property
    def times(self) -> NDArray[np.datetime64]:
        with open_text(self.file) as text:
            try:
                return np.array([line.strip() for line in text if line.strip()], dtype="M8[us]")
            except ValueError as error:
                raise InputError(f"not a Qlib calendar: {error}", place=self.file.name, fix=_DUMP_AGAIN) from None


@dataclass(frozen=True)
class Instrument:
    name: str
    calendar: Calendar
    fields: dict[str, Readable]

    @property
    def files(self) -> list[Readable]:
        return [self.calendar.file, *self.fields.values()]

    def tables(self, _: Reading) -> list[Typed]:
        if absent := [field for field in PRICES if field not in self.fields]:
            raise InputError(f"there is no file for {', '.join(absent)}", place=self.name, fix=_DUMP_AGAIN)
        spans = {field: self._read(file) for field, file in self.fields.items()}
        start = min((first for first, values in spans.values() if len(values)), default=0)
        end = max((first + len(values) for first, values in spans.values() if len(values)), default=0)
        columns = {"timestamp": self.calendar.times[start:end]}
        for field, (first, values) in spans.items():
            columns[field] = np.full(end - start, np.nan)
            columns[field][first - start : first - start + len(values)] = values
        return [arrow_table(self.name, pa.table(columns), symbol=self.name.rpartition("/")[2].upper())]

    def _read(self, file: Readable) -> tuple[int, NDArray[np.float32]]:
        with file.open() as stream:
            content = stream.read()
        values = np.frombuffer(content[: len(content) // 4 * 4], "<f4")
        first = float(values[0]) if len(values) else 0.0
        if len(content) % 4 or not first.is_integer() or not 0 <= first <= len(self.calendar.times) - len(values[1:]):
            raise InputError(f"its values do not fit {self.calendar.file.name}", place=file.name, fix=_DUMP_AGAIN)
        return int(first), values[1:]


def find_instruments(files: Sequence[Readable]) -> tuple[list[Instrument], list[Readable]]:
    """The symbols of any Qlib folders among the files, and the files that belong to none."""
    calendars: dict[tuple[str, str], Calendar] = {}
    fields: dict[tuple[str, str, str], dict[str, Readable]] = defaultdict(dict)
    others = []
    for file in files:
        if match := QLIB_FIELD.fullmatch(file.name):
            fields[match["root"] or "", match["size"], match["symbol"]][match["field"]] = file
        elif match := QLIB_CALENDAR.fullmatch(file.name):
            calendars[match["root"] or "", match["size"]] = Calendar(file)
        else:
            others.append(file)
    if len(sizes := sorted({size for _, size, _ in fields})) > 1:
        raise InputError(
            f"the Qlib folder has bars of several sizes: {', '.join(sizes)}",
            place="data.path",
            fix=f"pick one with a glob, such as FOLDER/**/*{sizes[-1]}.*",
        )
    instruments = []
    for (root, size, symbol), found in fields.items():
        name = f"{root}features/{symbol}"
        if (root, size) not in calendars:
            fix = "point data.path at the folder that holds both calendars and features"
            raise InputError(f"there is no {root}calendars/{size}.txt", place=name, fix=fix)
        instruments.append(Instrument(name, calendars[root, size], found))
    return instruments, others
