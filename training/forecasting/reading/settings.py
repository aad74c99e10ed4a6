"""The settings that say how price files are read."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from typing import Annotated, Literal, Self, get_args
from zoneinfo import ZoneInfo

from pydantic import Field, PositiveInt, ValidatorFunctionWrapHandler, WrapValidator, field_validator, model_validator

from stagetune.training.base.moments import FURTHEST_EAST, bare
from stagetune.training.config.schema import Section
from stagetune.training.config.values import Location, known_timezone
from stagetune.training.forecasting.limits import MOST_COVARIATES

READER_VERSION = 5
"""The version of cache-data and of its per-file cache. Bump it when any file would be read differently."""

Role = Literal[
    "timestamp", "time", "symbol", "open", "high", "low", "close", "volume", "amount", "adj_close", "adj_factor"
]
PRICES: tuple[Role, ...] = ("open", "high", "low", "close")
FIELDS: tuple[Role, ...] = (*PRICES, "volume", "amount")
OFF = "none"
"""In `data.columns`: no column has this role."""

EXCHANGE_CODE = re.compile(r"[A-Z]{2,10}|24/[57]|us_futures")


class Covariates(Section):
    past: list[str] = Field(default=[])  # known up to the origin
    known: list[str] = Field(default=[])  # known ahead too
    path: Location | None = None  # files of their own; the price files are always searched
    trusted: list[str] = Field(default=[])  # exempt from the check for columns that give away the outcome

    # Whether a past value that has only a date is known by that day's close. By default, if it is in the price files.
    at_close: dict[str, bool] = Field(default={})

    @property
    def names(self) -> list[str]:
        return [*self.past, *self.known]

    @field_validator("past", "known", "trusted", mode="before")
    @classmethod
    def _one_or_several(cls, names: object) -> object:
        return [] if names is None else [names] if isinstance(names, str) else names

    @field_validator("at_close", mode="before")
    @classmethod
    def _listed_are_true(cls, names: object) -> object:
        names = cls._one_or_several(names)
        return dict.fromkeys(map(str, names), True) if isinstance(names, list) else names

    @model_validator(mode="after")
    def _each_once(self) -> Self:
        spelt = [name.strip().casefold() for name in self.names]
        if len(spelt) > MOST_COVARIATES:
            raise ValueError(f"the limit is {MOST_COVARIATES} columns")
        if not all(spelt):
            raise ValueError("a column's name is empty")
        if twice := [name for name, own in zip(self.names, spelt, strict=True) if spelt.count(own) > 1]:
            raise ValueError(f"{twice[0]} is named twice; a known column's past is used too")
        if unknown := [name for name in self.trusted if name not in self.names]:
            raise ValueError(f"{unknown[0]} is trusted, but is neither past nor known")
        if unknown := [name for name in self.at_close if name not in self.past]:
            raise ValueError(f"{unknown[0]} is in at_close, but is not a past column")
        return self


class Reading(Section):
    """Each is needed only when a file cannot speak for itself."""

    columns: dict[Role, PositiveInt | str] | None = None  # a column's name, or its number from 1
    timezone: str | None = None
    date_order: Literal["day-first", "month-first", "year-first"] | None = None
    decimal: Literal["point", "comma"] | None = None
    encoding: str | None = None
    trust_pickle: bool = False
    adjust: Literal["auto"] | bool = "auto"
    jumps: Literal["ask", "splits", "real"] = "ask"
    until: str | None = None  # a day, which counts to its end, or a time on the bars' clock; UTC if they have several
    covariates: Covariates | None = None

    @property
    def extra(self) -> Covariates:
        return self.covariates or Covariates()

    @property
    def cutoff(self) -> int | None:
        """The last microsecond at which a bar exists."""
        if self.until is None:
            return None
        return (self.last_moment(in_utc=False) - datetime(1970, 1, 1)) // timedelta(microseconds=1)

    def last_moment(self, in_utc: bool) -> datetime:
        """`until` on the bars' clock, or in UTC for bars that have several."""
        assert self.until
        moment = datetime.fromisoformat(self.until if "T" in self.until else f"{self.until}T{time.max}")
        if in_utc:
            return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
        return bare(moment.astimezone(ZoneInfo(self.timezone)) if moment.tzinfo and self.timezone else moment)

    def on_any_clock(self) -> Self:
        """For bars in several zones. Files are cut by their times as written, so these settings read them further."""
        if not self.until:
            return self
        last = min(bare(self.last_moment(in_utc=True)), datetime.max - FURTHEST_EAST) + FURTHEST_EAST
        return self.model_copy(update={"until": last.isoformat()})

    @property
    def chosen(self) -> dict[Role, int | str]:
        """`columns`, without the roles that it turns off."""
        return {role: choice for role, choice in (self.columns or {}).items() if choice != OFF}

    @field_validator("adjust", mode="wrap")
    @classmethod
    def _auto_or_flag(cls, adjust: object, read: ValidatorFunctionWrapHandler) -> object:
        try:
            return read(adjust)
        except ValueError:
            raise ValueError("write auto, true or false") from None

    @field_validator("until", mode="before")
    @classmethod
    def _day_or_time(cls, until: object) -> str | None:
        if until is None:
            return None
        for kind in (date, datetime):
            with suppress(ValueError):
                return kind.fromisoformat(str(until).strip()).isoformat()
        raise ValueError("write a day (2024-01-31) or a time (2024-01-31 16:00)")

    @field_validator("columns", mode="before")
    @classmethod
    def _role_first(cls, columns: object) -> object:
        """Also takes the direction of pandas' `rename`, and `date` for `timestamp`."""
        if not isinstance(columns, dict):
            return columns
        roles = {role: role for role in get_args(Role)} | dict.fromkeys(("date", "timestamps"), "timestamp")
        if not all(key in roles for key in columns) and all(str(value) in roles for value in columns.values()):
            columns = {role: name for name, role in columns.items()}
        if unknown := [key for key in columns if key not in roles]:
            raise ValueError(f"{unknown[0]!r} is not one of {', '.join(get_args(Role))}")
        off = [roles[key] for key, name in columns.items() if name is None or name is False or str(name).lower() == OFF]
        if needed := [role for role in off if role in ("timestamp", *PRICES)]:
            raise ValueError(f"{needed[0]} cannot be turned off, since every bar needs one")
        return {roles[key]: name for key, name in columns.items()} | dict.fromkeys(off, OFF) or None

    @field_validator("timezone")
    @classmethod
    def _known_timezone(cls, name: str | None) -> str | None:
        return name and known_timezone(name)

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str | None) -> str | None:
        try:
            "".encode(name or "utf-8")
        except LookupError:
            raise ValueError("use an encoding's name, such as gbk, big5, shift_jis or cp1251") from None
        return name


def _code_or_file(value: object, as_location: ValidatorFunctionWrapHandler) -> object:
    return value if isinstance(value, str) and EXCHANGE_CODE.fullmatch(value) else as_location(value)


class BarSettings(Reading):
    path: Location
    calendar: Annotated[Location, WrapValidator(_code_or_file)] | None = None  # for forecast times and covariates


JOINING_KEYS = ("!data.covariates.trusted", "!data.covariates.at_close")
"""They change how no file is read."""

READING_KEYS = (
    *(f"data.{key}" for key in Reading.model_fields),
    "!data.covariates.path",
    *JOINING_KEYS,
)
