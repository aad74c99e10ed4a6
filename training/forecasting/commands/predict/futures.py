"""The times that each symbol is forecast for: those that the user lists, or the next of its own timetable."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.data.series import Series
from stagetune.training.forecasting.data.times import DAY, Times, format_time
from stagetune.training.forecasting.data.timetable import clock_changes, future_times
from stagetune.training.forecasting.reading.calendars import Calendar

LONG_WEEKEND = np.timedelta64(4, "D")
_LONG_HOLIDAY = np.timedelta64(14, "D")


@dataclass(frozen=True)
class Futures:
    times: Times
    """[symbol, step]."""

    earliest: Times
    """By symbol: its first time, or its own next bar if a list leaves that out."""

    notes: list[str]

    stale: set[str]
    """Symbols whose bars end well before the others', or before the times asked for."""


def plan_futures(
    given: Sequence[Series],
    at: Times | None,
    horizons: tuple[int | None, int],
    calendar: Calendar | None,
    closed: Mapping[str, Sequence[int]],
) -> Futures:
    """`horizons` are the one asked for and the default. `closed` is as `Bars` has it."""
    newest = max(given, key=lambda series: series.end)
    latest = newest.times[-1]
    steps = horizons[0] or horizons[1] if at is None else _steps(at, newest.symbol, latest, *horizons)
    futures = Futures(np.empty((len(given), steps), "M8[us]"), np.empty(len(given), "M8[us]"), [], set())
    for place, (series, future) in enumerate(zip(given, _next_times(given, steps, calendar, closed), strict=True)):
        times = series.times
        is_behind = future[0] + LONG_WEEKEND < latest
        # A symbol left behind keeps its own next bars: its first step is not the list's first time.
        listed = None if at is None or (is_behind and at[0] > future[0]) else at[at > times[-1]][:steps]
        if is_behind or (listed is not None and listed[0] > future[0] + _LONG_HOLIDAY):
            futures.stale.add(series.symbol)
        futures.times[place] = future if listed is None else listed
        futures.earliest[place] = min(future[0], futures.times[place, 0])
    if at is None and calendar:
        futures.notes.extend(calendar.doubts)
    elif at is None and (shifted := next(_shifted(given), None)):
        futures.notes.append(
            f"The trading hours of {shifted} shift by an hour, as when clocks change. Set data.calendar to its"
            " exchange's code, or data.timezone to its zone, so that forecast times follow the next change too."
        )
    return futures


def _repeats(given: Sequence[Series]) -> Iterator[tuple[Series, bool]]:
    """Each series, and whether it has the times of the one before it, as most in a panel do."""
    return ((own, place > 0 and np.array_equal(own.times, given[place - 1].times)) for place, own in enumerate(given))


def _next_times(
    given: Sequence[Series], steps: int, calendar: Calendar | None, closed: Mapping[str, Sequence[int]]
) -> Iterator[Times]:
    for series, is_repeat in _repeats(given):
        times = series.times
        if closed and not calendar:
            is_open = _Open(times, closed[series.symbol]) if series.symbol in closed else None
            future = future_times(times, steps, is_open)
        elif not is_repeat:
            future = calendar.future_times(times, steps) if calendar else future_times(times, steps)
        yield future


def _shifted(given: Sequence[Series]) -> Iterator[str]:
    return (own.symbol for own, is_repeat in _repeats(given) if not is_repeat and clock_changes(own.times))


def _steps(at: Times, symbol: str, latest: np.datetime64, asked: int | None, default: int) -> int:
    """A list that reaches back among the bars is a whole calendar, which says nothing of how far to forecast."""
    ahead = int(np.count_nonzero(at > latest))
    if not ahead:
        cause = f"it starts at {format_time(at[0])}, and {symbol} has bars up to {format_time(latest)}, past its end"
        raise InputError(cause, place="at", fix="list times after the last bar, or cut the input short")
    if asked and asked > ahead:
        cause = f"after the last bar it has {ahead} timestamps, and the horizon is {asked}"
        raise InputError(cause, place="at", fix="list more")
    return asked or (ahead if ahead == len(at) else min(ahead, default))


class _Open:
    """Rules out the times of the week that held only filler, and a weekend that did."""

    def __init__(self, traded: Times, filler: Sequence[int]) -> None:
        closed = np.array(filler).view("datetime64[us]")
        self._slots = np.setdiff1d(_in_week(closed), _in_week(traded))
        self._rests = not np.is_busday(closed.astype("datetime64[D]")).all()
        self._days = np.unique(_in_week(traded) // DAY)

    def __call__(self, times: Times) -> NDArray[np.bool_]:
        is_day_off = ~np.is_busday(times.astype("datetime64[D]")) & ~np.isin(_in_week(times) // DAY, self._days)
        is_open: NDArray[np.bool_] = ~np.isin(_in_week(times), self._slots) & ~(is_day_off & self._rests)
        return is_open


def _in_week(times: Times) -> NDArray[np.int64]:
    return times.astype("datetime64[us]").view(np.int64) % (7 * DAY)
