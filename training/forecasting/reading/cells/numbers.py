"""Numbers as people write them: 1,234.5 and 1.234,5, $12, (3.5), 44.28K, 3.2万.

Arrow reads plain numbers. The others are undressed here, since a library must be told the decimal mark and then drops
thousands marks wherever they stand, so that 1,5 becomes 15.
"""

import math
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from stagetune.training.forecasting.reading.cells.ambiguity import BadCell, Convention, shown

_BLANK = re.compile(
    r"[-–—.?\s]*|[+-]?(nan|inf|infinity|∞)|n[/.]?a\.?|n/?d|nat|null|none|nil|<na>|\\n|missing|#(n/a.*|[a-z/0]+[!?])|停牌",
    re.IGNORECASE,
)
_CURRENCY = r"(?:[A-Z]{0,2}[$¢£¤¥₠-₿฿]|[A-Z]{3}|USD[TC]|Rs\.?|Rp|kr\.?|zł|Kč|Ft|руб\.?|[元円원])"
_POWERS = {"k": 3, "tsd": 3, "m": 6, "mm": 6, "mn": 6, "mio": 6, "b": 9, "bn": 9, "mrd": 9, "t": 12}
_POWERS |= {"万": 4, "萬": 4, "亿": 8, "億": 8, "万亿": 12}
_DRESSED = re.compile(
    rf"(?P<before>[-+(]?) ?{_CURRENCY}? ?(?P<sign>[-+(]?)"
    r"(?P<digits>[\d.,](?:[\d.,' ]*[\d.])?)(?P<exponent>[eE][-+]?\d+)?"
    rf" ?(?P<power>(?i:{'|'.join(_POWERS)}))? ?(?:{_CURRENCY}|[手股]|shares)?(?P<after>[-)]?)"
)
_DIGITS = {
    "point": re.compile(r"(\d*|[1-9]\d{0,2}(?:,\d\d)*(?:[, ']\d{3})+)(?:\.(\d*))?"),  # with India's 12,34,567
    "comma": re.compile(r"(\d*|[1-9]\d{0,2}(?:[. ']\d{3})+)(?:,(\d+))?"),
}
_LOOKALIKES = str.maketrans(
    {"−": "-", "–": "-", "’": "'", "\u200b": None, "\u200e": None, "\u200f": None, "\ufeff": None}
)
_DATE = re.compile(r"\d+[-/:]\d")
_PLAIN = re.compile(r"-?[0-9]+(\.[0-9]+)?")


def tidy(cell: str) -> str:
    """Without padding, full-width forms, and the quotes that Excel's ="000001" leaves."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell.translate(_LOOKALIKES))
    return cell.strip().removeprefix('="').strip("\"' ")


def is_blank(cell: str) -> bool:
    return _BLANK.fullmatch(tidy(cell)) is not None


def readings(cell: str) -> dict[str, float]:
    """The cell's value under each decimal mark that makes it a number."""
    match = _DRESSED.fullmatch(tidy(cell)) if len(cell) < 100 else None
    if not match:
        return {}
    signs = match["before"] + match["sign"] + match["after"]
    if signs not in ("", "+", "-", "()"):
        return {}
    exponent = int((match["exponent"] or "e0")[1:]) + _POWERS.get((match["power"] or "").lower(), 0)
    found = {}
    for mark, pattern in _DIGITS.items():
        if (digits := pattern.fullmatch(match["digits"])) and (digits[1] or digits[2]):
            whole = "".join(filter(str.isdigit, digits[1]))
            found[mark] = float(f"{'-' if signs in ('-', '()') else ''}{whole}.{digits[2] or 0}e{exponent}")
    if match["exponent"] and re.fullmatch(r"\d[.,]\d+", match["digits"]):  # the mark can only be the decimal one
        return dict.fromkeys(_DIGITS, found["point" if "." in match["digits"] else "comma"])
    return found


@lru_cache(maxsize=4096)
def is_number(cell: str) -> bool:
    return _PLAIN.fullmatch(cell) is not None or (not _DATE.match(cell) and bool(readings(cell)))


def count_numbers(row: Iterable[str], enough: int = 3) -> int:
    return len(list(islice(filter(is_number, row), enough)))


def approximate(cell: str) -> float:
    """A value for judging what a column is, before the decimal mark is known."""
    return float(cell) if _PLAIN.fullmatch(cell) else min(readings(cell).values(), default=math.nan)


class NumberReader:
    """Reads one table's number columns, which share a decimal mark."""

    def __init__(self, decimal: str | None, separator: str) -> None:
        self._mark = Convention([decimal] if decimal else _DIGITS)
        self._semicolons = separator == ";"
        self._ambiguous: dict[tuple[bool, str], str] = {}  # by (is a price, the mark in it): a cell with two readings
        self._ungrouped = False

    def preview(self, prices: Iterable[str]) -> None:
        """Learns from the first rows, so that the rest can take the fast path."""
        for cell in prices:
            if self._mark.settled:
                return
            self._learn(cell, readings(cell), is_price=True)

    def fast_mark(self) -> str | None:
        """The decimal mark with which plain numbers may be read unseen."""
        if self._semicolons and not self._mark.settled:
            return None
        return "." if self._mark.guess() == "point" else ","

    def read(self, column: Any, is_price: bool) -> NDArray[np.float64]:
        """Blank cells become NaN."""
        if not pa.types.is_string(column.type):
            return _floats(column)
        if self.fast_mark() == ".":
            with suppress(pa.ArrowInvalid):
                return _floats(column)
        encoded = pc.dictionary_encode(column.fill_null(""))
        cells, codes = encoded.dictionary.to_pylist(), encoded.indices.to_numpy()
        found = [readings(cell) for cell in cells]
        for code, (cell, values) in enumerate(zip(cells, found, strict=True)):
            if not self._learn(cell, values, is_price) and not is_blank(cell):
                raise self._bad(int(np.argmax(codes == code)), cell, bool(values))
        mark = self._mark.guess()
        numbers: NDArray[np.float64] = np.array([values.get(mark, math.nan) for values in found])[codes]
        return numbers

    def ambiguity(self) -> str | None:
        """Once the table is read: a cell that still has two readings, if nothing else tells which is meant."""
        if self._mark.settled or not self._ambiguous:
            return None
        in_prices = {mark for is_price, mark in self._ambiguous if is_price}
        in_volumes = {mark for is_price, mark in self._ambiguous if not is_price}
        marks = in_prices or in_volumes
        if len(marks) == 1 and (in_volumes - marks or (self._semicolons and self._ungrouped)):
            # Volumes are grouped with the other mark, or large numbers are not grouped at all.
            self._mark.narrow(["point" if marks == {"."} else "comma"])
            return None
        return next(iter(self._ambiguous.values())) if self._semicolons or "," in in_prices else None

    def _learn(self, cell: str, values: dict[str, float], is_price: bool) -> bool:
        if not self._mark.settled and len(values) == 2:
            if values["point"] != values["comma"]:
                self._ambiguous.setdefault((is_price, "," if "," in cell else "."), cell)
            elif cell.strip().isdigit() and values["point"] >= 1000:
                self._ungrouped = True
        return self._mark.narrow(values)

    def _bad(self, row: int, cell: str, has_other_mark: bool) -> BadCell:
        if has_other_mark:
            cause = f"{shown(cell)} is not a number with a decimal {self._mark.options[0]}, as the others are read"
            return BadCell(row, cause, "write every number in the file the same way, and check data.decimal if set")
        return BadCell(row, f"{shown(cell)} is not a number", "correct the cell or leave it blank")


def _floats(column: Any) -> NDArray[np.float64]:
    if pa.types.is_decimal(column.type):  # a direct cast can be off in the last place
        column = column.cast(pa.string())
    if not pa.types.is_float64(column.type):
        column = column.cast(pa.float64(), safe=False)
    values: NDArray[np.float64] = column.to_numpy(zero_copy_only=False)
    return values
