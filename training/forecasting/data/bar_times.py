"""When a symbol's bars are: their size, and the trading day or the session of each."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from stagetune.training.forecasting.data.clock import Clock
from stagetune.training.forecasting.data.times import DAY, HOUR, MINUTE, Times

Days = NDArray[np.int64]
_SATURDAY = 5
_WEEK, _MONTH = 6 * DAY, 27 * DAY  # at their shortest
_EARLIEST_MIDNIGHT = 10 * HOUR  # in UTC, on the day before
_ALWAYS_OPEN = 0.23  # of bars at weekends
_CLEARLY_FEWER = 0.1  # of all bars; one day of a week of five is 0.2


def bar_size(times: Times) -> int:
    """In microseconds. The short steps tell it, since nights, halts and thin trading only make long ones."""
    steps = np.sort(np.diff(times).astype(np.int64))
    return int(steps[len(steps) // 10]) if len(steps) else DAY


def is_intraday(size: int) -> bool:
    return size <= DAY // 2


def are_in_several_zones(series: Iterable[tuple[Times, Clock | None]]) -> bool:
    """Whether intraday bars differ in their offset from UTC on two days of a week. On one, the clocks may change."""
    first: dict[int, int] = {}
    differing: set[int] = set()
    for times, clock in series:
        if clock and is_intraday(bar_size(times)):
            days, rows = np.unique(times.view(np.int64) // DAY, return_index=True)
            offsets = (times[rows] - clock.to_utc(times[rows])).view(np.int64)
            pairs = zip(days.tolist(), offsets.tolist(), strict=True)
            differing.update(day for day, offset in pairs if first.setdefault(day, offset) != offset)
    return bool((np.diff(sorted(differing)) <= 7).any())


def session_size(size: int) -> int:
    """The same for all bars that share their sessions, although days and months differ in length."""
    return size if is_intraday(size) else max((unit for unit in (_WEEK, _MONTH) if unit <= size), default=DAY)


def sessions_among(series: Sequence[tuple[Times, Clock | None]], size: int) -> list[Times]:
    """For several symbols' bars of this size: each bar's month, week or trading day, or else its instant."""
    if size >= _MONTH:
        return [times.astype("M8[M]").astype("M8[us]") for times, _ in series]
    if size >= _WEEK:
        days = [times.view(np.int64) // DAY for times, _ in series]
        return [((own - (own + 3) % 7) * DAY).view("M8[us]") for own in days]
    instants = [clock.to_utc(times) if clock else times for times, clock in series]
    return instants if is_intraday(size) else [(days * DAY).view("M8[us]") for days in trading_days(instants)]


def is_weekend(days: Days) -> NDArray[np.bool_]:
    return (days + 3) % 7 >= _SATURDAY


def days_between_nights(instants: Times) -> Days:
    """Of intraday bars. A day starts after the longest pause on the clock, so trading over midnight counts as one."""
    micros = instants.view(np.int64)
    clocks = np.unique(micros % DAY)
    days: Days = (micros - clocks[np.diff(clocks, prepend=clocks[-1] - DAY).argmax()]) // DAY
    return days


def trading_days(series: Sequence[Times]) -> list[Days]:
    """Of each symbol's daily bars, from their instants, in days since 1970.

    Midnight in Berlin is 23:00 of the day before in UTC, and a close in New York may be stamped on the day after.
    The weekends of the symbols that are stamped alike show which it is. Markets without any stamp the day's start.
    """
    clocks, days = zip(*map(_around_usual_clock, series), strict=True)
    shifts = {}
    for clock in set(clocks):
        alike = [own for own, other in zip(days, clocks, strict=True) if abs(other - clock) <= HOUR]
        shift = 1 if clock >= _EARLIEST_MIDNIGHT else -1
        if closing := [own for own in alike if len(np.unique(own % 7)) < 7 or is_weekend(own).mean() < _ALWAYS_OPEN]:
            pooled = np.concatenate(closing)
            moves = is_weekend(pooled + shift).mean() < is_weekend(pooled).mean() - _CLEARLY_FEWER
        else:
            moves = shift > 0 and clock % (30 * MINUTE) == 0
        shifts[clock] = shift * int(moves)
    return [own + shifts[clock] for own, clock in zip(days, clocks, strict=True)]


def _around_usual_clock(instants: Times) -> tuple[int, Days]:
    """The usual time of day, and the days, such that a change of the clocks moves no bar over midnight."""
    micros = instants.view(np.int64)
    clocks, counts = np.unique(micros % DAY, return_counts=True)
    usual = int(clocks[counts.argmax()])
    days = (micros - usual + DAY // 4) // DAY
    return usual, days if (np.abs(micros - usual - days * DAY) <= 3 * HOUR).mean() > 0.9 else micros // DAY
