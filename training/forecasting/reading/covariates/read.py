"""From files and frames to each symbol's columns."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from filelock import FileLock

from stagetune.training.base.errors import InputError
from stagetune.training.base.hashing import digest_json
from stagetune.training.files.packing import Readable
from stagetune.training.forecasting.data.bars import Bars
from stagetune.training.forecasting.data.columns import Column, Columns
from stagetune.training.forecasting.data.times import DAY
from stagetune.training.forecasting.reading.calendars import Calendar
from stagetune.training.forecasting.reading.covariates.joining import joined
from stagetune.training.forecasting.reading.covariates.owners import find_parts
from stagetune.training.forecasting.reading.covariates.tables import read_covariates
from stagetune.training.forecasting.reading.parallel import parse_on_every_core
from stagetune.training.forecasting.reading.parse_cache import Parser, ParseUnit, units
from stagetune.training.forecasting.reading.price_files import may_be_a_table
from stagetune.training.forecasting.reading.read import temporary_dataset
from stagetune.training.forecasting.reading.settings import Reading
from stagetune.training.forecasting.reading.spill import Parsed
from stagetune.training.sources.listing import list_files
from stagetune.training.sources.source import SourceFile

CALENDAR_COLUMNS = ("half_day", "before_holiday", "after_holiday")
_YEARS_AHEAD = 2


def covariate_files(settings: Reading) -> list[SourceFile]:
    return list(filter(may_be_a_table, list_files(settings.extra.path))) if settings.extra.path else []


@contextmanager
def parsed_covariates(
    sources: Sequence[Sequence[ParseUnit]],
    settings: Reading,
    cache: Path | None = None,
    progress: Callable[[int, int], None] = lambda *_: None,
) -> Iterator[list[list[Parsed]]]:
    """With a `cache`, only the files that have changed since its last use are parsed."""
    with ExitStack() as stack:
        root = cache or Path(stack.enter_context(TemporaryDirectory(prefix="stagetune-")))
        root.mkdir(parents=True, exist_ok=True)
        stack.enter_context(FileLock(root / "lock"))
        parsed = []
        for number, source in enumerate(sources):
            (folder := root / str(number)).mkdir(exist_ok=True)  # two sources may each have a file of one name
            parser = Parser(folder, settings, read_covariates)
            parsed.append(parse_on_every_core(parser, source if settings.extra.names else [], progress))
        yield parsed
        for stale in set(root.glob("*/*")) - {file.path for files in parsed for file in files}:
            stale.unlink(missing_ok=True)


def with_covariates(
    bars: Bars,
    sources: Sequence[Sequence[ParseUnit]],
    settings: Reading,
    calendar: Calendar | None = None,
    cache: Path | None = None,
) -> Bars:
    with parsed_covariates(sources, settings, cache) as parsed:
        return bars.with_covariates(dict(columns_of(parsed, bars, settings, calendar)))


def columns_of(
    parsed: Sequence[Sequence[Parsed]],
    bars: Bars,
    settings: Reading,
    calendar: Calendar | None,
    until: int | None = None,
) -> Iterator[tuple[str, Columns]]:
    """With those of the calendar, unless the user has one of the same name."""
    free = _calendar_columns(calendar, bars) if calendar else {}
    free = {name: column for name, column in free.items() if name not in settings.extra.names}
    return ((symbol, {**free, **own}) for symbol, own in joined(parsed, bars, settings.extra, until))


def _calendar_columns(calendar: Calendar, bars: Bars) -> Columns:
    first, last = min(series.times[0] for series in bars).item().year, bars.newest.end.year + _YEARS_AHEAD
    week, closed, half_days = calendar.unusual_days(first, last)
    holidays = closed[np.is_busday(closed, week)]
    before = np.busday_offset(holidays, 0, "backward", week, holidays)
    after = np.busday_offset(holidays, 0, "forward", week, holidays)
    return {
        name: Column(np.unique(days).astype("M8[us]"), np.ones(len(np.unique(days))), DAY)
        for name, days in zip(CALENDAR_COLUMNS, (half_days, before, after), strict=True)
    }


def refuse_missing(parsed: Sequence[Parsed], settings: Reading) -> None:
    found = {name for file in parsed for table in file.tables for name in table.columns}
    for name in (name for name in settings.extra.names if name not in found):
        raise InputError(
            f"no file has a column named {name!r}",
            place=f"data.covariates.{'known' if name in settings.extra.known else 'past'}",
            fix="check its spelling against the header; data.covariates.path names files that are not among the prices",
        )


def digest_of_covariates(files: Sequence[Readable], prices: Sequence[Readable], settings: Reading) -> str:
    """What names them when `data.until` is set: the values up to then, and not the files that hold them."""
    if not settings.timezone:
        with temporary_dataset(units(prices), settings) as dataset:
            settings = settings.on_any_clock() if dataset.has_several_zones() else settings
    digests, cutoff = {}, settings.cutoff
    assert cutoff is not None
    with parsed_covariates([units(files)], settings) as (parsed,):
        for part in (*find_parts(parsed, has_bars=True), *find_parts(parsed, has_bars=False)):
            times, values = part.read()
            if (kept := times <= cutoff).any():
                content = times[kept].tobytes() + values[kept].tobytes()
                digests[f"{part.has_bars} {part.label}"] = hashlib.sha256(content).hexdigest()
    return digest_json(digests)
