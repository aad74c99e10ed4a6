"""The symbol of bars that have none in their file comes from the file's path.

Dates are left out of it, which joins BTCUSDT-1h-2021-01.csv to BTCUSDT-1h-2021-02.csv and 2020/AAPL.csv to
2021/AAPL.csv. A number that could as well be a code or a contract, as in TW_2002.csv, is a date only if the file's
bars are of that time.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

from stagetune.training.files.packing import plain_name
from stagetune.training.forecasting.data.times import DAY
from stagetune.training.forecasting.reading.cells.dates import parse_moment
from stagetune.training.forecasting.reading.spill import ParsedTable

_SUFFIX = re.compile(
    r"(\.(csv|tsv|tab|txt|dat|prn|asc|xls[xm]?|parquet|pq|snappy|feather|arrow|pkl|pickle|json|jsonl|ndjson))+$", re.I
)
_YEAR, _MONTH, _DAY = r"(?:19|20)\d\d", r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
_ALWAYS = re.compile(
    rf"(?<![0-9A-Za-z])(?:{_YEAR}([-_.]?){_MONTH}\1{_DAY}(?:[T_ ]?\d{{4}}(?:\d\d)?(?![-_.]\d\d[-_.]))?"  # a day
    rf"|\d\d[-_.]\d\d[-_.]{_YEAR}|{_YEAR}(?:[-_]?{_MONTH})?[-_ ](?:to[-_ ])?{_YEAR}(?:[-_]?{_MONTH})?"  # a range
    r"|(?:part|chunk|page)[-_ ]?\d+(?:-[0-9a-f-]{30,}.*)?)(?![0-9A-Za-z])"
    r"| ?\(\d{1,2}\)$| - Copy$|^(?:year|month|day|date)=.*"
)
_PERIOD = re.compile(
    rf"(?<!\d)(?:(?P<name>(?<![A-Za-z])[A-Za-z]{{3,9}})[-_ ]?)?(?P<year>{_YEAR})"
    r"(?:[-_. 年]?(?P<month>1[0-2]|0?[1-9])月?|[-_ ]?[QqHh][1-4]|年)?(?!\d)"
)
_BAR_SIZE = re.compile(r"[-_](\d+(s|m|min|h|d|w|mo)|[MHDW]\d+)$")
_NAMELESS = re.compile(r"data|prices?|bars|history|ohlcv?|klines?|daily|[0-9a-f]{32}-\d+|(data_)?\d{1,2}", re.I)
_MARGIN = 7 * DAY


def name_tables(tables: Sequence[ParsedTable]) -> list[str]:
    """A symbol for each table: the shortest name that tells it from the other symbols."""
    paths = [_undated(table) for table in tables]
    options = {path: _options(*path) for path in paths}
    taken = Counter(
        name for names in {path[0]: names for path, names in options.items()}.values() for name in set(names)
    )
    chosen = {path[0]: next((name for name in names if taken[name] == 1), names[-1]) for path, names in options.items()}
    return [chosen[parts] for parts, _ in paths]


def _options(parts: tuple[str, ...], was_dated: bool) -> list[str]:
    if not parts:
        return ["series"]
    return [*([_BAR_SIZE.sub("", parts[-1]) or parts[-1]] if was_dated else []), parts[-1], "/".join(parts)]


def _undated(table: ParsedTable) -> tuple[tuple[str, ...], bool]:
    parts: list[str] = []
    was_dated = False
    for part in unicodedata.normalize("NFC", table.name).split("/"):
        stem = _SUFFIX.sub("", plain_name(part))
        bare = _PERIOD.sub(lambda match: _without_period(match, table), _ALWAYS.sub("", stem))
        if bare != stem:
            was_dated, bare = True, re.sub(r"([-_ .])[-_ .]+", r"\1", bare).strip("-_ .").removesuffix("_to")
            bare = "." * stem.startswith(".") + bare  # as in the index .DJI
        bare = re.sub(r"^[a-z_]+=|^(Symbol|Ticker)=", "", bare)  # a partition such as symbol=AAPL, but not GC=F
        is_nameless = _NAMELESS.fullmatch(bare) and (was_dated or (parts and not bare.isdecimal()))
        if bare and not is_nameless and bare not in parts[-1:]:
            parts.append(bare)
    return tuple(parts), was_dated


def _without_period(match: re.Match[str], table: ParsedTable) -> str:
    month_name = match["name"] and not match["name"].isupper() and parse_moment(f"{match['name']} {match['year']}")
    start = np.datetime64(f"{match['year']}-{int(match['month']):02}" if match["month"] else match["year"])
    first, end = (int(edge.astype("M8[us]").astype(np.int64)) for edge in (start, start + 1))
    if not first - _MARGIN <= table.first <= table.last < end + _MARGIN or table.last < first or table.first >= end:
        return match[0]
    return "" if month_name else match.string[match.start() : match.start("year")]
