"""The timestamps that a series will have next, going by its own recent trading days and hours."""

from collections import Counter, defaultdict
from collections.abc import Callable
from datetime import date, datetime, time, timedelta

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.data.times import LAST_YEAR, Times

_DAY = np.timedelta64(1, "D")
_HOUR = np.timedelta64(1, "h")
_WEEKS_SEEN = 8
_DAYS_THAT_VOTE = 3  # of each weekday: enough to outvote a half day, few enough to follow new hours
_WEEKEND = {5, 6}


def future_times(times: Times, count: int, is_open: Callable[[Times], NDArray[np.bool_]] | None = None) -> Times:
    """`times` rises, and has at least two entries. `is_open` picks among bars of a day or less."""
    times = times.astype("datetime64[us]")
    check_reach(times, count)
    future = _continued(times, count)
    if is_open is None or usual_step(times) >= 5 * _DAY:
        return future
    while len(picked := future[is_open(future)]) < count and future[-1] - times[-1] < (count + 366) * 7 * _DAY:
        future = _continued(times, 4 * len(future))
    return (picked if len(picked) >= count else future)[:count]


def check_reach(times: Times, count: int) -> None:
    if count * (usual_step(times) / _DAY) > (np.datetime64(str(LAST_YEAR + 1)) - times[-1]) / _DAY:
        cause = f"{count:,} more bars would reach past the year {LAST_YEAR}"
        raise InputError(cause, place="horizon", fix="forecast fewer bars")


def usual_step(times: Times) -> np.timedelta64:
    gaps = np.diff(times[-500:])
    usual: np.timedelta64 = np.sort(gaps)[(len(gaps) - 1) // 2]
    return usual


def is_intraday(times: Times) -> bool:
    return bool(usual_step(times) < 22 * _HOUR)


def recent_weeks(times: Times, weeks: int = _WEEKS_SEEN) -> Times:
    return times[np.searchsorted(times, times[-1] - 7 * weeks * _DAY) :]


def clock_changes(times: Times) -> list[tuple[int, np.timedelta64]]:
    """In the last year: each row from which the whole session is an hour earlier or later, and which of the two."""
    if not is_intraday(times):
        return []
    year = recent_weeks(times, 52)
    days = year.astype("datetime64[D]")
    starts = np.flatnonzero(np.append(True, days[1:] != days[:-1]))
    ends = np.append(starts[1:], len(year))
    opens, closes = np.diff((year - days)[starts]), np.diff((year - days)[ends - 1])
    is_alike = (opens == closes) & (np.diff(ends - starts) == 0) & (ends - starts > 1)[1:]
    was_steady = np.append(True, (is_alike & (opens == 0 * _HOUR))[:-1])
    changes = np.flatnonzero(is_alike & was_steady & (np.abs(opens) == _HOUR)).tolist()
    return [(int(starts[day + 1]) + len(times) - len(year), opens[day]) for day in changes]


def _continued(times: Times, count: int) -> Times:
    usual = usual_step(times)
    if usual >= 27 * _DAY:
        return _by_months(times, round(usual / _DAY / 30.44), count)
    if usual >= 5 * _DAY:
        return _by_weeks(times, round(usual / _DAY / 7), count)
    recent = recent_weeks(times).copy()
    for row, shift in clock_changes(recent) if len(recent) > 1 else ():
        recent[:row] += shift
    never_pauses = len(recent) < 2 or (np.diff(recent) == usual).all()
    # Less than a week of daily bars cannot show a weekend, unless one of them falls on it.
    may_hide_weekend = usual == _DAY and np.is_busday(recent.astype("datetime64[D]")).all()
    if never_pauses and not may_hide_weekend:
        future: Times = times[-1] + usual * np.arange(1, count + 1)
        return future
    return _by_timetable(recent, not is_intraday(times), count)


def _by_months(times: Times, months: int, count: int) -> Times:
    known = pd.DatetimeIndex(times[-12:])
    offset = pd.DateOffset(months=months)
    for kind in (pd.offsets.MonthEnd, pd.offsets.MonthBegin, pd.offsets.BMonthEnd, pd.offsets.BMonthBegin):
        on_it = np.array([kind().is_on_offset(moment) for moment in known])
        if on_it.all() or (kind in (pd.offsets.BMonthEnd, pd.offsets.BMonthBegin) and on_it.mean() > 0.7):
            anchor = kind().rollforward(known[-1].replace(day=1))
            return np.array([anchor + kind(months * n) for n in range(1, count + 1)], "datetime64[us]")
    return np.array([known[-1] + offset * n for n in range(1, count + 1)], "datetime64[us]")


def _by_weeks(times: Times, weeks: int, count: int) -> Times:
    """On the usual weekday, even if a holiday moved the last bar."""
    weekdays = pd.DatetimeIndex(times[-_WEEKS_SEEN:]).day_of_week.tolist()
    usual, seen = Counter(reversed(weekdays)).most_common(1)[0]
    shift = usual - weekdays[-1] if 2 * seen > len(weekdays) else 0
    future: Times = times[-1] + (shift + 7 * weeks * np.arange(1, count + 1)) * _DAY
    return future


def _by_timetable(recent: Times, daily: bool, count: int) -> Times:
    days = recent.astype("datetime64[D]")
    dates, firsts = np.unique(days, return_index=True)
    sessions = dict(zip(dates.tolist(), np.split(recent - days, firsts[1:]), strict=True))
    weekdays = _trading_weekdays(list(sessions))
    hours = dict.fromkeys(weekdays, (recent - days)[-1:]) if daily else _hours(sessions, weekdays)

    future: list[Times] = []
    day: date = dates[-1].item()
    found = 0
    while found < count:
        if day.weekday() in hours:
            slots = np.datetime64(datetime.combine(day, time())) + hours[day.weekday()]
            future.append(slots[slots > recent[-1]])
            found += len(future[-1])
        day += timedelta(1)
    return np.concatenate(future)[:count]


def _trading_weekdays(dates: list[date]) -> set[int]:
    """Those with bars in at least half of the weeks. One that has not come round yet is judged by its kind."""
    passed = Counter((dates[0] + timedelta(n)).weekday() for n in range((dates[-1] - dates[0]).days + 1))
    traded = Counter(day.weekday() for day in dates)
    weekdays = {weekday for weekday, count in passed.items() if 2 * traded[weekday] >= count}
    unseen = set(range(7)) - set(passed)
    return (weekdays | (unseen if weekdays & _WEEKEND else unseen - _WEEKEND)) or set(traded)


def _hours(sessions: dict[date, np.ndarray], weekdays: set[int]) -> dict[int, np.ndarray]:
    """Each weekday's times of day. The first and the last day may be cut short, so they have no vote."""
    whole = defaultdict(list)
    for day in list(sessions)[1:-1]:
        whole[day.weekday()].append(sessions[day])
    any_day = np.unique(np.concatenate(list(sessions.values())))
    hours = {}
    for weekday in weekdays:
        voters = whole[weekday][-_DAYS_THAT_VOTE:] or [any_day]
        slots, votes = np.unique(np.concatenate(voters), return_counts=True)
        agreed = slots[2 * votes >= len(voters)]
        hours[weekday] = agreed if len(agreed) else voters[-1]
    return hours
