"""The choose-covariates stage: joins the extra columns to the bars, stops at a leak, and chooses those that count."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import TypeAdapter

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.config import DataSettings, ForecastConfig
from stagetune.training.forecasting.data.bars import Bars, CachedBars
from stagetune.training.forecasting.data.columns import read_columns, write_columns
from stagetune.training.forecasting.data.index import WindowIndex
from stagetune.training.forecasting.model.covariates.choosing import Trial
from stagetune.training.forecasting.model.covariates.effects import Covariate
from stagetune.training.forecasting.model.covariates.leaks import find_leak
from stagetune.training.forecasting.model.statistical import Statistical, fitting_origins
from stagetune.training.forecasting.reading.calendars import calendar_of
from stagetune.training.forecasting.reading.covariates.joining import known_at_close
from stagetune.training.forecasting.reading.covariates.read import (
    CALENDAR_COLUMNS,
    columns_of,
    parsed_covariates,
    refuse_missing,
)
from stagetune.training.forecasting.reading.parse_cache import units
from stagetune.training.forecasting.reading.spill import Parsed
from stagetune.training.forecasting.reading.summary import some
from stagetune.training.pipeline.job import Job
from stagetune.training.pipeline.stage import COVARIATES

_CHOSEN = "chosen.json"
_TIMING, _AT_CLOSE = "at_close.json", TypeAdapter(dict[str, bool])
_LIST = TypeAdapter(list[Covariate])


def bars_of(inputs: Mapping[str, Path], role: str = "cache-data") -> CachedBars:
    """A stage's bars, with their covariates if it has any."""
    bars = CachedBars(inputs[role])
    return bars.with_covariates(read_columns(inputs[COVARIATES])) if COVARIATES in inputs else bars


def chosen_covariates(inputs: Mapping[str, Path]) -> list[Covariate]:
    return _LIST.validate_json((inputs[COVARIATES] / _CHOSEN).read_bytes()) if COVARIATES in inputs else []


def as_joined(covariates: Sequence[Covariate], folder: Path) -> list[Covariate]:
    """With the timing that their columns have in this stage's output."""
    at_close = _AT_CLOSE.validate_json((folder / _TIMING).read_bytes())
    return [each.model_copy(update={"at_close": at_close.get(each.name, each.at_close)}) for each in covariates]


def choose_covariates(job: Job[ForecastConfig]) -> None:
    data, index = job.config.data, WindowIndex.read(job.inputs["build-buckets"])
    bars, parsed = _joined(job, "parsed-covariates", job.output)
    refuse_missing(parsed, data)
    for done, name in enumerate(data.extra.names):
        job.progress(done, len(data.extra.names), "looking for leaks")
        _check(job, bars, name, index.horizon)

    train, validation = index.periods["train"], index.periods["validation"]
    covariates = as_joined(list(_encoded(job, bars, train.first, train.last)), job.output)
    if waiting := [each.name for each in covariates if each.at_close is False and each.name not in data.extra.at_close]:
        job.log(
            f"values of {some(waiting)} that have only a date count from the next day; "
            "data.covariates.at_close names the columns that are known by the bars' close"
        )
    statistical = Statistical.fit(bars, data.targets, index.horizon, train.last, train.first)
    histories = fitting_origins(bars, index.horizon, (train.first, train.last), (validation.first, validation.last))
    chosen = []
    if len(histories):
        trial = Trial(*statistical.past_situation(histories), ~histories.later_than(train.last))
        for covariate in trial.choose(covariates):
            chosen.append(covariate)
            job.progress(len(chosen), len(covariates), "choosing")
    for effect in (effect for covariate in chosen for effect in covariate.effects):
        effect.weights, effect.offsets = [], []  # `Statistical.fit` gives them, for whatever period it is fitted on
    (job.output / _CHOSEN).write_bytes(_LIST.dump_json(chosen or covariates))
    used = [covariate.name for covariate in chosen if covariate.effects]
    job.note(summary=f"{len(used)} of {len(covariates)} columns help{': ' * bool(used)}{some(used)}")


def read_for_champion(job: Job[ForecastConfig]) -> None:
    """The columns of a champion that this run does not name. It does without those that are gone, or that leak."""
    extra, horizon = job.config.data.extra, WindowIndex.read(job.inputs["build-buckets"]).horizon
    with TemporaryDirectory(prefix="stagetune-") as folder:
        bars, _ = _joined(job, "parsed-covariates-champion", Path(folder))
        gone = [name for name in extra.names if not any(name in series.covariates for series in bars)]
        for name in (name for name in extra.names if name not in extra.trusted):
            if (leak := find_leak(name, name in extra.known, list(bars), horizon)) and leak.is_certain:
                gone.append(name)
        kept = ((own.symbol, {name: it for name, it in own.covariates.items() if name not in gone}) for own in bars)
        write_columns(job.output, kept, bars.newest.times[-1])
    if gone:
        job.warn(f"The champion is scored and refitted without {some(gone)}: no longer in the files, or a leak.")


def _joined(job: Job[ForecastConfig], cache: str, output: Path) -> tuple[Bars, Sequence[Parsed]]:
    """Writes the columns up to the last bar, so that known values for later ones retrain nothing."""
    bars = CachedBars(job.inputs["cache-data"])
    data = job.config.data.on_any_clock() if bars.has_several_zones else job.config.data
    sources, progress = [units(job.files.get("covariates", ()))], partial(job.progress, label="reading files")
    with parsed_covariates(sources, data, job.cache / cache, progress) as parsed:
        columns = columns_of(parsed, bars, data, calendar_of(with_calendar_file(job)), data.cutoff)
        write_columns(output, columns, bars.newest.times[-1])
        (job.output / _TIMING).write_bytes(_AT_CLOSE.dump_json(known_at_close(parsed[0], bars, data.extra)))
    return bars.with_covariates(read_columns(output)), parsed[0]


def with_calendar_file(job: Job[ForecastConfig]) -> DataSettings:
    """A file of closed days reaches a stage as an input, so that its content counts and not its path."""
    update = {"calendar": job.files["calendar"][0].url} if "calendar" in job.files else {}
    return job.config.data.model_copy(update=update)


def _check(job: Job[ForecastConfig], bars: Bars, name: str, horizon: int) -> None:
    extra = job.config.data.extra
    is_known = name in extra.known
    place = f"data.covariates.{'known' if is_known else 'past'}"
    if len(lacking := [series.symbol for series in bars if name not in series.covariates]) == len(bars):
        fix = f"spell the symbols in its files as the bars do, such as {bars.symbols[0]}, and check its dates"
        raise InputError(f"no symbol has a value of {name}", place=place, fix=fix)
    if lacking:
        job.warn(f"These symbols have no {name}, and are forecast without it: {some(lacking)}.")
    if name in extra.trusted or not (leak := find_leak(name, is_known, list(bars), horizon)):
        return
    finding = f"its rank correlation with {leak.outcome} is {leak.correlation:.2f}"
    cause, fix = (
        ("it is not known until its bar is over", "move it to data.covariates.past")
        if is_known
        else ("it is dated before it was known, or shifted the wrong way", "date each value when it was published")
    )
    escape = "if it truly is known by then, add it to data.covariates.trusted"
    if leak.is_certain:
        cause = f"{name} gives away the outcome: {finding}. Most likely {cause}"
        raise InputError(cause, place=place, fix=f"{fix}, or remove it; {escape}")
    job.warn(f"{name} is too good to take on trust: {finding}. Perhaps {cause}; {escape}.")


def _encoded(job: Job[ForecastConfig], bars: Bars, since: datetime, until: datetime) -> Iterator[Covariate]:
    extra = job.config.data.extra
    for name in dict.fromkeys([*extra.names, *CALENDAR_COLUMNS]):
        if covariate := Covariate.fit(name, name not in extra.past, list(bars), since, until):
            if name not in extra.names:
                covariate.is_free = True
                covariate.exchange = None if "calendar" in job.files else job.config.data.calendar
            yield covariate
        elif name in extra.names:
            job.warn(f"{name} has no value in the training split, so nothing can be learnt from it.")
            yield Covariate(name=name, is_known=name in extra.known, is_sparse=True, varies=False, is_idle=True)
