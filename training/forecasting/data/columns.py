"""A covariate's values as one symbol's bars may know them, and the folder in which a run keeps them."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from stagetune.training.base.hashing import digest_json
from stagetune.training.forecasting.data.times import Times

_INDEX, _TIMES, _VALUES = "columns.json", "times.bin", "values.bin"
FOREVER = 2**62
"""As a `reach`."""

_LABELS = 2.0**300


@dataclass(frozen=True, eq=False)
class Column:
    """It is read only as of a bar's time. Symbols with the same clock and bar size share one of the whole market."""

    times: Times
    """On the symbol's clock, in order. Each value counts from the first bar at or after its time."""

    values: NDArray[np.float64]
    """Numbers, 0 and 1 for flags, and `label_value` for text. None is blank."""

    lasts: int = 0
    """For how many microseconds a known value is the present one: a dated event is that of all its day's bars."""

    reach: int = 0
    """The first microsecond that its files say nothing of. A row without a value says that there is none."""

    def counts(self, times: Times) -> NDArray[np.int64]:
        """How many of the values count at each time."""
        return np.searchsorted(self.times, times, "right")

    def arrivals(self, times: Times) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The first and the end of the rows that are each bar's own, for all but the first along the last axis."""
        since = np.minimum(times[..., :-1], times[..., 1:] - np.timedelta64(self.lasts, "us"))
        return self.counts(since), self.counts(times[..., 1:])

    def until(self, time: np.datetime64) -> tuple[bytes, bytes]:
        """Its times and its values, in which later rows leave no trace."""
        count = int(np.searchsorted(self.times, time, "right"))
        return self.times[:count].astype("<M8[us]").tobytes(), self.values[:count].astype("<f8").tobytes()


Columns = Mapping[str, Column]


def label_value(label: str) -> float:
    """A category stands as a number that no measure reaches, and that is the same in every file and every run."""
    return (1 + int(digest_json(label.casefold())[:12], 16)) * _LABELS


def are_labels(values: NDArray[np.float64]) -> NDArray[np.bool_]:
    return values >= _LABELS


def write_columns(folder: Path, by_symbol: Iterable[tuple[str, Columns]], until: np.datetime64 | None = None) -> None:
    """`until` leaves out all trace of later rows."""
    index: dict[str, dict[str, list[int]]] = {}
    written: WeakKeyDictionary[Column, list[int]] = WeakKeyDictionary()
    with (folder / _TIMES).open("wb") as times, (folder / _VALUES).open("wb") as values:
        for symbol, columns in by_symbol:
            for column in columns.values():
                if column not in written:
                    own_times, own_values = column.until(np.datetime64(FOREVER, "us") if until is None else until)
                    written[column] = [
                        values.tell() // 8,
                        len(own_values) // 8,
                        column.lasts,
                        column.reach * (until is None),
                    ]
                    times.write(own_times)
                    values.write(own_values)
            index[symbol] = {name: written[column] for name, column in columns.items()}
    (folder / _INDEX).write_text(json.dumps(index), encoding="utf-8")


def read_columns(folder: Path) -> dict[str, Columns]:
    """By symbol, memory-mapped."""
    times, values = (
        np.asarray(np.memmap(folder / name, kind, "r")) if (folder / name).stat().st_size else np.empty(0, kind)
        for name, kind in ((_TIMES, "<M8[us]"), (_VALUES, "<f8"))
    )

    @cache
    def column(first: int, count: int, lasts: int, reach: int) -> Column:
        return Column(times[first : first + count], values[first : first + count], lasts, reach)

    return {
        symbol: {name: column(*place) for name, place in own.items()}
        for symbol, own in json.loads((folder / _INDEX).read_bytes()).items()
    }
