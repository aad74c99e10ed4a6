"""Numbers each row by its instrument: the symbol, and whatever columns may tell a symbol's instruments apart."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stagetune.training.files.spreadsheet import from_text
from stagetune.training.forecasting.reading.cells.numbers import tidy
from stagetune.training.forecasting.reading.instruments import without_ticker
from stagetune.training.forecasting.reading.layout.names import IDENTITY
from stagetune.training.forecasting.reading.layout.table_layout import ColumnRoles
from stagetune.training.forecasting.reading.spill import PART, Spill

_WHOLE_NUMBER = re.compile(r"(\d{1,30}(?:[,. ]\d{3}){0,9})(\.0)?")


class Labels:
    def __init__(self, roles: ColumnRoles, spill: Spill) -> None:
        self._roles = roles
        self._spill = spill
        self._seen: Any = None
        self._codes = np.empty(0, np.int32)

    def codes(self, columns: Mapping[int, Any], default: str) -> int | NDArray[np.int32]:
        """Each row's number, or -1 where the symbol is blank. `default` is the symbol if no column has one."""
        roles = self._roles
        if not roles.labels:
            return self._spill.code(default)
        column = default if roles.symbol is None else columns[roles.symbol]
        if roles.variants:
            parts = [columns.get(roles.variants.get(kind, -1), "") for kind in range(IDENTITY + 1)]
            texts = [part if isinstance(part, str) else _text(part) for part in (column, *parts)]
            column = pc.binary_join_element_wise(*texts, PART)
        return self._numbered(column)

    def _numbered(self, column: Any) -> NDArray[np.int32]:
        if not pa.types.is_dictionary(column.type):
            column = pc.dictionary_encode(_text(column))
        seen = column.dictionary[:0] if self._seen is None else self._seen
        places = pc.index_in(column.dictionary, seen)
        if places.null_count:
            new = column.dictionary.filter(places.is_null())
            codes = np.array([self._code(label) for label in new.to_pylist()], np.int32)
            self._seen, self._codes = pa.concat_arrays([seen, new]), np.concatenate([self._codes, codes])
            places = pc.index_in(column.dictionary, self._seen)
        found: NDArray[np.int32] = self._codes[places.to_numpy()][column.indices.to_numpy()]
        return found

    def _code(self, label: str) -> int:
        parts = [tidy(from_text(part)) for part in label.split(PART)]
        if parts[0].removesuffix(".0").isdecimal():  # a code that was saved as a float
            parts[0] = parts[0].removesuffix(".0")
        if IDENTITY in self._roles.variants and (number := _WHOLE_NUMBER.fullmatch(parts[-1])):
            parts[-1] = str(int(re.sub(r"\D", "", number[1])))  # however a spreadsheet has dressed it
        if not parts[0] and self._roles.symbol is not None and parts[-1] and IDENTITY in self._roles.variants:
            parts[0] = without_ticker(parts[-1])
        return self._spill.code(PART.join(parts)) if parts[0] or self._roles.symbol is None else -1


def _text(column: Any) -> Any:
    return column.cast(pa.string()).fill_null("")
