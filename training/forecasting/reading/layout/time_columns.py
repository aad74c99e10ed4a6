"""Chooses the columns that say when each bar was."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise

from stagetune.training.forecasting.data.times import DAY, HOUR, MINUTE, SECOND
from stagetune.training.forecasting.reading.cells.dates import looks_like_time, parse_clock, parse_moment
from stagetune.training.forecasting.reading.cells.numbers import tidy
from stagetune.training.forecasting.reading.cells.times import TimeColumns
from stagetune.training.forecasting.reading.layout.evidence import cells
from stagetune.training.forecasting.reading.layout.names import Candidates, key
from stagetune.training.forecasting.reading.layout.table_layout import Row, missing
from stagetune.training.forecasting.reading.settings import Role

_UTC = re.compile(r"(utc|gmt)(?![+-])", re.IGNORECASE)
_TIME_OF_DAY = re.compile(r"time|hour|hhmm|zeit|ora$|heure|czas|время|[时時]")  # a "Day" of 5 is not five o'clock
_END_OF_BAR = re.compile(r"close|end|eob|update|creat|expir|download|high|low")
_GRAINS = (DAY, HOUR // 2, 5 * MINUTE, MINUTE, SECOND)
_FEWEST = 5


def find_time_columns(
    names: Row,
    found: Candidates,
    sample: Sequence[Row],
    chosen: Mapping[Role, int],
    taken: set[int],
    symbol: int | None,
) -> TimeColumns:
    named = sorted(found["timestamp"], key=lambda pair: bool(pair[1].qualifier))
    candidates = [column for column, _ in named if column not in taken]
    if "timestamp" in chosen:
        dates = [chosen["timestamp"]]
    elif not (dates := [column for column in candidates if _holds_times(sample, column, serials=True)]):
        day = next((column for column in candidates if key(names[column]) == "day"), None)
        if found["year"] and found["month"] and day is not None:
            clock = [found[role][0][0] for role in ("hour", "minute") if found[role]]
            return TimeColumns((found["year"][0][0], found["month"][0][0], day, *clock))
        # A saved index has no name. Failing that, the named column's own cells make the best error.
        unnamed = [column for column in range(len(names)) if column not in taken and column not in candidates]
        dates = [column for column in unnamed if _holds_times(sample, column) and _is_index(names, sample, column)]
        dates = dates or candidates[:1]
    if not dates:
        raise missing(["timestamp"], names)
    openings = [column for column in dates if not _END_OF_BAR.search(key(names[column]))] or dates
    if "timestamp" not in chosen and len(names) > len(taken) + 1 and _grain(sample[:_FEWEST], openings[0]) < MINUTE:
        spare = [column for column in range(len(names)) if column not in (*taken, *dates, symbol)]
        spare = [c for c in spare if not _END_OF_BAR.search(key(names[c])) and _holds_times(sample, c)]
        openings += [
            column for column in spare if _grain(sample, column) >= MINUTE and _is_index(names, sample, column)
        ]
    date = max(openings, key=lambda column: _detail(sample, column, symbol)) if len(openings) > 1 else openings[0]
    others = [column for column in (*candidates, *(column for column, _ in found["hour"])) if column != date]
    clock_column = chosen.get("time")
    if clock_column is None and others and not _has_clock(sample, date):
        clocks = (c for c in others if _TIME_OF_DAY.search(key(names[c])) and holds_clocks(sample, c))
        clock_column = next((c for c in clocks if not _END_OF_BAR.search(key(names[c]))), None)
        is_daily = _told_apart(sample, date, symbol) == len(sample) >= _FEWEST
        if clock_column is not None and is_daily and _grain(sample, clock_column) <= MINUTE:  # each day's last trade
            clock_column = None
    return TimeColumns((date,), clock_column, any(_UTC.search(names[c]) for c in (date, clock_column) if c is not None))


def _holds_times(sample: Sequence[Row], column: int, serials: bool = False) -> bool:
    first = cells(sample, column, 3)
    return 2 * sum(looks_like_time(cell, serials) for cell in first) > len(first) and not holds_clocks(sample, column)


def _is_index(names: Row, sample: Sequence[Row], column: int) -> bool:
    """Large numbers under an unknown name are more likely a market value than an epoch."""
    is_nameless = re.fullmatch(r"|index(level\d)?|unnamed\d*|level\d", key(names[column])) is not None
    found = cells(sample, column)
    are_dates = all(map(parse_moment, found[:10])) and (len(found[0]) != 6 or len(set(found)) > 10)
    return is_nameless or are_dates or (column == 0 and len(set(found)) > 1)


def holds_clocks(sample: Sequence[Row], column: int) -> bool:
    def is_clock(cell: str) -> bool:
        text = tidy(cell).removesuffix(".0")
        if re.fullmatch(r"\d{1,4}|0[.,]\d+", text):
            return True
        if text.isdecimal():  # 093000 could be a date, but a run of dates does not all end in 00
            return len(text) <= 9 and text.endswith("00") and int(text.zfill(6 if len(text) < 7 else 9)[:2]) <= 24
        return parse_clock(text) is not None and parse_moment(text) is None

    first = cells(sample, column, 3)
    return bool(first) and is_clock(first[0]) and all(is_clock(cell) or cell.isdecimal() for cell in first)


def _has_clock(sample: Sequence[Row], column: int) -> bool:
    texts = [tidy(cell) for cell in cells(sample, column)]
    return any((moment := parse_moment(text)) and moment.clock for text in texts) or any(
        text.isdecimal() and len(text) > 8 and int(text) % 86400 for text in texts[:3]
    )


def _told_apart(sample: Sequence[Row], column: int, symbol: int | None) -> int:
    return len({(row[column].strip(), symbol is None or row[symbol]) for row in sample if row[column].strip()})


def _time_of_day(cell: str) -> int:
    if moment := parse_moment(cell) or parse_clock(cell):
        return moment.clock
    digits = cell.partition(".")[0]
    if not digits.isdecimal() or not 10 <= len(digits) <= 19 or digits.startswith(("19", "20")):
        return 0
    return int(digits.ljust(16, "0")[:16]) % DAY if len(digits) % 3 == 1 else 0


def _grain(sample: Sequence[Row], column: int) -> int:
    """The coarsest grid that most of its times keep to. A bar's time has one, and a last trade's has none."""
    steps = [b - a for a, b in pairwise(_time_of_day(tidy(cell)) for cell in cells(sample, column, 30))]
    return next((grain for grain in _GRAINS if sum(step % grain == 0 for step in steps) >= 0.8 * len(steps)), 0)


def _detail(sample: Sequence[Row], column: int, symbol: int | None) -> tuple[int, int, bool, bool, bool]:
    """The best column tells the most bars apart, on a grid. Then text wins, being on the local clock."""
    texts = [tidy(cell) for cell in cells(sample, column)]
    first = parse_moment(texts[0]) if texts else None
    is_plain = first is not None and len(set(first.days.values())) == 1 and len(first.days) == 3
    is_round = first is not None and not first.clock % MINUTE  # 23:59:59 is the end of a bar
    has_clock = bool(is_round and first and first.clock)
    return _told_apart(sample, column, symbol), min(_grain(sample, column), HOUR // 2), is_round, has_clock, is_plain
