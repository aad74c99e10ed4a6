"""`data.calendar`: when a market is open, from an exchange's calendar or from a file of closed days."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.data.sessions import Sessions, days_of, sessions_of
from stagetune.training.forecasting.data.times import Times
from stagetune.training.forecasting.data.timetable import (
    check_reach,
    future_times,
    is_intraday,
    recent_weeks,
    usual_step,
)
from stagetune.training.forecasting.data.zones import converted
from stagetune.training.forecasting.reading.given_times import times_in_file
from stagetune.training.forecasting.reading.settings import EXCHANGE_CODE, BarSettings

_DAY, _WEEK = np.timedelta64(1, "D"), np.timedelta64(7, "D")
_YEARS_AHEAD = 10  # no exchange has said more


class ClosedDays:
    def __init__(self, days: Times) -> None:
        self._days = days_of(days)
        self.doubts: dict[str, None] = {}

    def future_times(self, times: Times, count: int) -> Times:
        return future_times(times, count, lambda future: ~np.isin(days_of(future), self._days))

    def unusual_days(self, first_year: int, last_year: int) -> tuple[list[bool], Times, Times]:
        """The weekdays on which it trades, from Monday; the days on which it does not; and its half days."""
        return [True] * 5 + [False] * 2, self._days, self._days[:0]


class Exchange:
    """Continues the bars' own timetable on the exchange's clock, and leaves out the times at which it is closed."""

    def __init__(self, code: str, timezone: str | None) -> None:
        import exchange_calendars

        try:
            self._kind: Any = type(calendar := exchange_calendars.get_calendar(code))
        except exchange_calendars.errors.InvalidCalendarName:
            codes = ", ".join(exchange_calendars.get_calendar_names(include_aliases=False))
            fix = f"name a file of closed days (./{code} if that is its name), or one of {codes}"
            raise InputError(f"there is no exchange {code}", place="data.calendar", fix=fix) from None
        self._code, self._zone = code, str(calendar.tz)
        self._clocks = list(dict.fromkeys([timezone or self._zone, self._zone, "UTC"]))
        self._made: dict[tuple[bytes, int], Times] = {}  # the symbols of one market mostly share their times
        self.doubts: dict[str, None] = {}  # what the user should hear of the times given so far, in order

    def future_times(self, times: Times, count: int) -> Times:
        if usual_step(times) >= _WEEK / 2:
            return future_times(times, count)
        recent = times[-max(2, len(recent_weeks(times))) :]
        if (key := (recent.tobytes(), count)) not in self._made:
            self._made[key] = self._continued(recent, count)
        return self._made[key]

    def unusual_days(self, first_year: int, last_year: int) -> tuple[list[bool], Times, Times]:
        sessions = sessions_of(self._kind, first_year, last_year)
        counts = np.bincount((sessions.days.view(np.int64) + 3) % 7, minlength=7)
        return (2 * counts > counts.max()).tolist(), sessions.closed_days, sessions.half_days

    def _continued(self, recent: Times, count: int) -> Times:
        check_reach(recent, count)
        reach = recent[-1] + 8 * (count * usual_step(recent) + _WEEK)  # a market may be open an eighth of the time
        last_year = min(reach.item().year, recent[-1].item().year + _YEARS_AHEAD)
        sessions = sessions_of(self._kind, recent[0].item().year, last_year)
        clock = max(self._clocks, key=lambda clock: sessions.fit(_converted(recent, clock, self._zone)))
        local = np.unique(_converted(recent, clock, self._zone))
        step, inside = usual_step(local), sessions.holds(local, usual_step(local))
        keeps_hours = is_intraday(local) and inside.mean() > 0.9
        if is_intraday(local) and inside.mean() < 0.2:
            self._doubt(f"The bars do not fit the hours of {self._code}; set data.timezone to the zone they are in.")
        by_end = sessions.marks_ends(local)

        def is_open(future: Times) -> NDArray[np.bool_]:
            trades = sessions.holds(future, step, by_end) if is_intraday(local) else False
            return sessions.is_unknown(future) | trades | (False if keeps_hours else sessions.has_day(future))

        future = _in_sessions(sessions, local, future_times(local, count, is_open))
        if sessions.is_unknown(future).any():
            self._doubt(f"The calendar {self._code} does not reach these times, so they may fall on holidays.")
        return _converted(future, self._zone, clock)

    def _doubt(self, note: str) -> None:
        self.doubts[note] = None


Calendar = ClosedDays | Exchange


def calendar_of(settings: BarSettings) -> Calendar | None:
    if settings.calendar is None:
        return None
    if EXCHANGE_CODE.fullmatch(settings.calendar):
        return Exchange(settings.calendar, settings.timezone)
    return ClosedDays(times_in_file(Path(settings.calendar), settings))


def _in_sessions(sessions: Sessions, recent: Times, own: Times) -> Times:
    """`own` continues the bars' timetable. The calendar knows what that cannot: a half day's last bar, new hours."""
    first, last = recent[0], own[-1] + (own[-1] - recent[-1]) + _WEEK
    if not is_intraday(recent):
        slots = sessions.days + (recent[-1] - days_of(recent[-1:]))
        slots, own_stay = slots[(first <= slots) & (slots <= last)], sessions.is_unknown(own)
        is_filled = np.isin(days_of(slots), days_of(recent))
    elif grid := sessions.grid_of(recent):
        slots = sessions.slots(grid, first, last)
        is_offered = np.isin(_phase(own, _DAY), _phase(slots[slots <= recent[-1]], _DAY))
        own_stay, is_filled = sessions.is_unknown(own) | ~is_offered, np.isin(slots, recent)
    else:
        return own
    # A time at which these bars have mostly been absent stays so. That of the week counts before that of the day.
    is_past, is_wanted = slots <= recent[-1], np.ones(len(slots), bool)
    for period in (_DAY, _WEEK):
        codes = np.unique(_phase(slots, period), return_inverse=True)[1]
        offered, filled = (np.bincount(codes, each)[codes] for each in (is_past, is_past & is_filled))
        is_wanted = np.where(offered > 1, 2 * filled >= offered, is_wanted)
    future = np.union1d(slots[is_wanted & ~is_past], own[own_stay])
    return future[: len(own)] if len(future) >= len(own) else own


def _phase(times: Times, period: np.timedelta64) -> NDArray[np.timedelta64]:
    return (times - np.datetime64(0, "us")) % period


def _converted(times: Times, zone: str, target: str) -> Times:
    if zone == target:
        return times
    return converted(times.astype("datetime64[us]").view(np.int64), zone, target).view("datetime64[us]")
