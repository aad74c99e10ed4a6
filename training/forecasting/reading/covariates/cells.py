"""A column of numbers, flags or categories, as floats."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from stagetune.training.forecasting.data.columns import label_value
from stagetune.training.forecasting.data.series import Floats
from stagetune.training.forecasting.reading.cells.numbers import NumberReader, approximate, is_blank, is_number, tidy

_FLAGS = dict.fromkeys(("true", "yes", "y", "wahr"), 1.0) | dict.fromkeys(("false", "no", "n", "falsch"), 0.0)


def read_cells(column: Any, numbers: NumberReader) -> Floats:
    """NaN for blanks. Among mostly numbers, other text is a fault and not a category."""
    if not pa.types.is_string(column.type) and not pa.types.is_temporal(column.type):
        return numbers.read(column, is_price=False)
    column = column.cast(pa.string())
    column = pc.if_else(pc.equal(column, ""), None, column)
    if numbers.fast_mark() == ".":
        with suppress(pa.ArrowInvalid):
            return numbers.read(column.cast(pa.float64()), is_price=False)
    encoded = pc.dictionary_encode(column.fill_null(""))
    cells, codes = [tidy(cell) for cell in encoded.dictionary.to_pylist()], encoded.indices.to_numpy()
    bare = [cell.removesuffix("%").rstrip() for cell in cells]
    flags = np.array([_FLAGS.get(cell.casefold(), np.nan) for cell in cells])
    are_numbers = np.array([is_number(cell) for cell in bare])
    are_words = np.array([not is_blank(cell) for cell in cells]) & ~are_numbers & np.isnan(flags)
    if are_words[codes].sum() > are_numbers[codes].sum():
        values = np.array([label_value(c) if word else approximate(c) for c, word in zip(bare, are_words, strict=True)])
        values = values[codes]
    else:
        values = numbers.read(pa.array(np.where(np.isnan(flags), bare, "")).take(codes), is_price=False)
        values = values / np.array([100 if cell.endswith("%") else 1 for cell in cells])[codes]
    read: Floats = np.where(np.isnan(flags)[codes], values, flags[codes])
    return read
