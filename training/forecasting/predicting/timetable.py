"""The timestamps that a series will have next, going by its own recent trading days and hours. Holidays are unknown."""

from collections import Counter, defaultdict
from datetime import date, datetime, time, timedelta

import numpy as np
import pandas as pd

from stagetune.training.forecasting.windows.splits import Times

_DAY = np.timedelta64(1, "D")
_WEEKS_SEEN = 8
_DAYS_THAT_VOTE = 3  # of each weekday: enough to outvote a half day, few enough to follow daylight saving
_WEEKEND = {5, 6}


def future_times(times: Times, count: int) -> Times:
    """`times` rises, and has at least two entries."""
    times = times.astype("datetime64[us]")
    gaps = np.diff(times[-500:])
    usual = np.sort(gaps)[(len(gaps) - 1) // 2]
    if usual >= 27 * _DAY:
        return _by_months(times, round(usual / _DAY / 30.44), count)
    if usual >= 5 * _DAY:
        return _by_weeks(times, round(usual / _DAY / 7), count)
    recent = times[np.searchsorted(times, times[-1] - 7 * _WEEKS_SEEN * _DAY) :]
    never_pauses = len(recent) < 2 or (np.diff(recent) == usual).all()
    # Less than a week of daily bars cannot show a weekend, unless one of them falls on it.
    may_hide_weekend = usual == _DAY and np.is_busday(recent.astype("datetime64[D]")).all()
    if never_pauses and not may_hide_weekend:
        future: Times = times[-1] + usual * np.arange(1, count + 1)
        return future
    return _by_timetable(recent, usual >= np.timedelta64(22, "h"), count)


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
    while sum(map(len, future)) < count:
        if day.weekday() in hours:
            slots = np.datetime64(datetime.combine(day, time())) + hours[day.weekday()]
            future.append(slots[slots > recent[-1]])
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
