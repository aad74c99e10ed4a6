"""Whether a forecast has the covariates that its model reads."""

from collections.abc import Collection, Iterable, Iterator, Sequence

import numpy as np

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.data.bars import Bars
from stagetune.training.forecasting.data.columns import FOREVER, Column, are_labels
from stagetune.training.forecasting.data.histories import Histories
from stagetune.training.forecasting.data.series import Series
from stagetune.training.forecasting.data.times import Times, format_time
from stagetune.training.forecasting.model.card import Card
from stagetune.training.forecasting.model.covariates.effects import Covariate
from stagetune.training.forecasting.reading.settings import Covariates
from stagetune.training.forecasting.reading.summary import some

_WHERE = "to the bars, to the files of data.covariates.path, or to `covariates=` in Python"
_USUAL_GAPS = 250
_OVERDUE = 2  # times the longest of those


def to_read(learnt: Sequence[Covariate], asked: Covariates) -> Covariates:
    """A model's columns as it learnt them. A config's other names stay, since they tell its files from price files."""
    kinds = {name: name in asked.known for name in asked.names}
    kinds |= {each.name: each.is_known for each in learnt if not each.is_free and not each.is_idle}
    past, known = ([name for name, own in kinds.items() if own == is_known] for is_known in (False, True))
    at_close = asked.at_close | {each.name: each.at_close for each in learnt if each.at_close is not None}
    return Covariates.model_construct(past=past, known=known, path=asked.path, at_close=at_close)


def checked(card: Card, histories: Histories, stale: Collection[str], withdrawn: Collection[str]) -> Iterator[str]:
    """Raises if one is missing, and yields notes. A symbol that has stopped trading must not stop all the others."""
    live = [pair for pair in zip(histories.series, histories.future, strict=True) if pair[0].symbol not in stale]
    for covariate in (covariate for covariate in card.covariates if not covariate.is_idle):
        if not covariate.is_free and covariate.name not in withdrawn:
            _refuse_gaps(covariate, live)
        if covariate.effects or (card.signal_is_real is not None and not covariate.is_free):  # a signal reads them all
            yield from _doubts(covariate, [series for series, _ in live])


def unread(card: Card, each_alone: Iterable[Bars]) -> Iterator[str]:
    """A note for each frame that gives the bars nothing. The files' values would stand in for it unnoticed."""
    names = [covariate.name for covariate in card.covariates if not covariate.is_free and not covariate.is_idle]
    for number, bars in enumerate(each_alone, 1):
        if not any(len(own.covariates[name].times) for own in bars for name in names if name in own.covariates):
            why = f"it has no value of {some(names)} for these symbols" if names else "the model reads none"
            yield f"Table {number} of `covariates` changes no value: {why}."


def _given(covariate: Covariate, series: Series) -> Column | None:
    column = series.covariates.get(covariate.name)
    return column if column and (covariate.is_sparse or column.counts(series.times[-1:])[0]) else None


def _refuse_gaps(covariate: Covariate, live: Sequence[tuple[Series, Times]]) -> None:
    """A symbol may do without it if it did in training, or if it is new and its values have yet to start."""
    name, missing, short = covariate.name, [], []
    is_nowhere = not any(name in series.covariates for series, _ in live)
    for series, future in live:
        if not (column := _given(covariate, series)):
            missing += [(series, future)] * covariate.symbols.get(series.symbol, is_nowhere)
        elif covariate.is_known and (reach := _reach(covariate, column)) <= future[-1]:
            short.append((series, future[future >= reach]))
    if missing:
        series, future = missing[0]
        period = f"up to {format_time(future[-1] if covariate.is_known else series.end)}"
        cause = f"the model reads {name}, and {some([own.symbol for own, _ in missing])} has no value of it {period}"
        raise InputError(cause, place="data.covariates", fix=f"add a column {name} {_WHERE}")
    if short:
        series, lacking = short[0]
        others = f", and of {some([own.symbol for own, _ in short[1:]])} too" if short[1:] else ""
        raise InputError(
            f"the known values of {name} end before the horizon of {series.symbol} does{others}: there are none for "
            f"{format_time(lacking[0])} to {format_time(lacking[-1])}",
            place="data.covariates.known",
            fix=f"add rows for those dates {_WHERE}"
            + "; a later row with a blank or 0 says that nothing is due until then" * covariate.is_sparse,
        )


def _reach(covariate: Covariate, column: Column) -> np.datetime64:
    """Where each bar has a value, a blank is not one."""
    if covariate.is_sparse or column.reach == FOREVER:
        return np.datetime64(column.reach, "us")
    last: np.datetime64 = column.times[-1] + np.timedelta64(column.lasts, "us")
    return last


def _doubts(covariate: Covariate, live: Sequence[Series]) -> Iterator[str]:
    lacking, overdue, new = [], [], []
    for series in live:
        if not (column := _given(covariate, series)):
            lacking += [series.symbol] * covariate.symbols.get(series.symbol, True)
            continue
        count = int(column.counts(series.times[-1:])[0])
        recent = column.values[max(0, count - 1) : None if covariate.is_known else count]
        if covariate.knots and are_labels(recent).any():
            cause = f"{covariate.name} held numbers in training, and for {series.symbol} it holds text"
            raise InputError(cause, place="data.covariates", fix="correct the column, or train again")
        if are_labels(np.setdiff1d(recent, covariate.levels)).any():
            new.append(series.symbol)
        times = column.times[max(0, count - _USUAL_GAPS) : count]
        is_regular = not covariate.is_known and covariate.varies and len(times) > 5
        if is_regular and series.times[-1] - times[-1] > _OVERDUE * np.diff(times).max():
            overdue.append((series.symbol, times[-1]))
    if lacking:
        yield f"{covariate.name} has no value for {some(lacking)}, so the forecast there does without it."
    if overdue:
        symbols, last = some([symbol for symbol, _ in overdue]), format_time(overdue[0][1])
        yield f"{covariate.name} has had no value since {last} for {symbols}, so the last one is carried on."
    if new:
        yield f"{covariate.name} has a category for {some(new)} that was rare or absent in training; it counts as none."
