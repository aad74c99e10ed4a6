"""One date or time of day, in any usual spelling.

Arrow reads ISO times before they get here. For the rest, the guessing parsers of pandas and dateutil will not do: they
take an order as a hint (13/02 and 02/14 both pass as day-first), fill in missing parts from today's date, and know only
English months. strptime with listed formats reads the same as this, and is several times slower.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from functools import lru_cache

from stagetune.training.forecasting.data.times import DAY, FIRST_YEAR, HOUR, LAST_YEAR, MINUTE, SECOND
from stagetune.training.forecasting.reading.cells.numbers import tidy

ORDERS = {"day-first": "dmy", "month-first": "mdy", "year-first": "ymd"}
SERIALS = (10_000, 80_000)  # a spreadsheet's day numbers, 1927 to 2119
GROUPED_EPOCH = "^[0-9]{1,3}([,. \u00a0\u202f][0-9]{3}){3,}$"
COMMA_SERIAL = r"^(\d{5,}),(\d+)$"
_EPOCH = date(1970, 1, 1)

# The fields of a date that has one reading, by its shape: M is a month's name, 4 a long number and 2 a short one.
_UNAMBIGUOUS = {"M4": "my", "M42": "myd", "M24": "mdy", "M22": "mdy", "422": "ymd", "322": "ymd", "42": "ym"}
_AMBIGUOUS = {"222": tuple(ORDERS), "224": ("day-first", "month-first")}
_SHAPES = {1: "2", 2: "2", 3: "3", 4: "4"}
TAIWANESE_DAY = re.compile(r"\W*(民國\s*\d\d\d?|1[0-4]\d)[/.年-]\d\d?[/.月-]\d")
_ERAS = ((range(50, 150), 1911), (range(2450, 2650), -543))  # Taiwan's years, and Thailand's

_MONTH_NAMES = (
    "jan january januar janv janvier ene enero gen gennaio janeiro jän",
    "feb february februar fév févr février febrero febbraio fev fevereiro",
    "mar march mär märz mrz mars marzo março mrt",
    "apr april avr avril abr abril aprile",
    "may mai mayo mag maggio maio mei",
    "jun june juni juin junio giu giugno junho",
    "jul july juli juil juillet julio lug luglio julho",
    "aug august août ago agosto",
    "sep sept september septembre septiembre set settembre setembro",
    "oct october okt oktober octobre octubre ott ottobre out outubro",
    "nov november novembre noviembre novembro",
    "dec december dez dezember déc décembre dic diciembre dicembre dezembro",
)
_MONTHS = {name: number for number, names in enumerate(_MONTH_NAMES, 1) for name in names.split()}
_FILLER = re.compile(
    r"(mon|tues?|wed(nes)?|thu(rs?)?|fri|sat(ur)?|sun)(day)?|st|nd|rd|th|of|de|at|t|民國|[年月日년월일]?((星期|周)\w)?|[一二三四五六]"
)
_ZONE = (
    r"(?:\s*(?P<base>Z|UTC|GMT)?\s*(?:(?P<sign>[+-])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?(?!\d))?"
    r"\s*\[?(?P<zone>[A-Z][A-Za-z]+(?:/\w+)+|[A-Z]{1,4}T\b|MSK|UTC)?\]?)"
)
_HALF = r"(?P<half>[AaPp])\.?\s?[Mm]\b\.?"
_CLOCK = re.compile(
    r"(?P<chinese>[上下]午)?\s*(?<![\d+])(?P<hour>\d\d?)[:时時](?P<minute>\d\d?)分?"
    rf"(?::?(?P<second>\d\d?)(?:[.,:](?P<fraction>\d+))?秒?)?(?:\s*{_HALF})?{_ZONE}"
)
_HOUR_ONLY = re.compile(rf"[\sT_](?P<hour>\d\d?)(?:[\s-]?{_HALF})?$")
_RUN_TOGETHER = re.compile(
    rf"[\sT_-](?P<hour>\d\d)(?P<mark>[.-]?)(?P<minute>\d\d)"
    rf"(?:(?P=mark)(?P<second>\d\d)(?:[ .]?(?P<fraction>\d{{3,9}}))?)?{_ZONE}$"
)
_WORD, _NUMBER, _NOT_IN_A_DAY = re.compile(r"[^\W\d_]+"), re.compile(r"\d+"), re.compile(r"[^\w\s./,'-]")
_PRICE = r"\d{4}\s*[.,]\s*\d\d?|\d{3}[, ].*"  # such as 2024.5
_PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?")


@dataclass(frozen=True)
class Moment:
    days: dict[str, int]
    """Since 1970, for each order of day, month and year that makes it a real date."""

    clock: int = 0
    """Microseconds since midnight."""

    zone: int | str | None = None
    """An offset from UTC in microseconds, or a zone's name."""

    short: tuple[int, ...] | None = None
    """The three numbers, when none is plainly the year."""


@lru_cache(maxsize=1 << 17)
def parse_moment(cell: str) -> Moment | None:
    if len(cell) > 100:
        return None
    text = re.sub(r"\(.*\)$", "", tidy(cell)).strip()
    if ":" not in text and (day := _parse_day(text)):
        return day
    for pattern in (_CLOCK, _RUN_TOGETHER, _HOUR_ONLY):
        if (match := pattern.search(text)) and (day := _parse_day(_without(match))):
            clock = _clock(match.groupdict())
            return None if clock is None else replace(day, clock=clock, zone=_zone(match.groupdict()))
    return None


def parse_clock(cell: str) -> Moment | None:
    """A time of day on its own. Spreadsheets store one as a time on the day their calendar starts."""
    text = re.sub(r"^(1899-12-3[01]|1900-01-01|0 days)[ T]", "", tidy(cell))
    return parse_moment(f"1970-01-01 {text}") if text else None


def looks_like_time(cell: str, serials: bool = False) -> bool:
    """Whether a cell could say when a bar was. A day number from a spreadsheet could as well be a price."""
    text = tidy(cell)
    if re.fullmatch(GROUPED_EPOCH, text):
        return True
    text = re.sub(COMMA_SERIAL, r"\1.\2", text)
    if not _PLAIN_NUMBER.fullmatch(text):
        return parse_moment(text) is not None or re.fullmatch(r"\d\.\d{9,}[eE]\+?(09|1\d)", text) is not None
    value = abs(float(text))
    if value >= 1e8 or (serials and SERIALS[0] <= value < SERIALS[1]):
        return value < 5e18
    return parse_moment(text.removesuffix(".0")) is not None


def day_number(year: int, month: int, day: int) -> int | None:
    try:
        return (date(year, month, day) - _EPOCH).days if FIRST_YEAR <= year <= LAST_YEAR else None
    except ValueError:
        return None


def _without(match: re.Match[str]) -> str:
    return f"{match.string[: match.start()].removesuffix(':')} {match.string[match.end() :]}"


def _parse_day(text: str) -> Moment | None:
    if _NOT_IN_A_DAY.search(text):
        return None
    words = [word for word in _WORD.findall(text.lower()) if not _FILLER.fullmatch(word)]
    numbers = _NUMBER.findall(text)
    if not words and len(numbers) == 1 and re.fullmatch(r"0\d{6}", numbers[0]):  # Taiwan's 0991220
        numbers = ["0" + numbers[0]]
    if not words and len(numbers) == 1 and len(digits := numbers[0]) in (6, 8):
        if len(digits) == 8 and (moment := _parse_day(f"{digits[:4]} {digits[4:6]} {digits[6:]}")):
            return moment
        numbers = [digits[:2], digits[2:4], digits[4:]]
    shape = "M" * len(words) + "".join(_SHAPES.get(len(number), "?") for number in numbers)
    if shape in _UNAMBIGUOUS and not re.fullmatch(_PRICE, text):
        day = _day([*(str(_MONTHS.get(word, 0)) for word in words), *numbers], _UNAMBIGUOUS[shape])
        return None if day is None else Moment(dict.fromkeys(ORDERS, day))
    days = {order: day for order in _AMBIGUOUS.get(shape, ()) if (day := _day(numbers, ORDERS[order])) is not None}
    return Moment(days, short=tuple(map(int, numbers)) if shape == "222" else None) if days else None


def _day(numbers: Sequence[str], fields: str) -> int | None:
    year, month = numbers[fields.index("y")], numbers[fields.index("m")]
    if len(year) == 2:
        start = 2000 if int(year) < 50 else 1900
    else:
        start = next((start for years, start in _ERAS if int(year) in years), 0)
    return day_number(start + int(year), int(month), int(numbers[fields.index("d")]) if "d" in fields else 1)


def _clock(parts: dict[str, str | None]) -> int | None:
    hour, minute, second = (int(parts.get(name) or 0) for name in ("hour", "minute", "second"))
    half = (parts.get("half") or {"上午": "a", "下午": "p"}.get(parts.get("chinese") or "", "")).lower()
    if half and hour <= 12:
        hour = hour % 12 + (12 if half == "p" else 0)
    clock = hour * HOUR + minute * MINUTE + second * SECOND + int((parts.get("fraction") or "")[:6].ljust(6, "0"))
    return clock if minute < 60 and second < 60 and clock <= DAY else None


def _zone(parts: dict[str, str | None]) -> int | str | None:
    if parts.get("sign"):
        offset = int(parts["hours"] or 0) * HOUR + int(parts["minutes"] or 0) * MINUTE
        return -offset if parts["sign"] == "-" else offset
    return 0 if parts.get("base") else parts.get("zone")
