"""`data.calendar`: when a market is open, from an exchange's calendar or from a file of closed days."""

from functools import cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from stagetune.training.forecasting.bars.cells.zones import converted
from stagetune.training.forecasting.bars.settings import EXCHANGE_CODE, BarSettings
from stagetune.training.forecasting.predicting.given_times import times_in_file
from stagetune.training.forecasting.predicting.timetable import future_times, is_intraday, recent_weeks, usual_step
from stagetune.training.forecasting.windows.splits import Times
from stagetune.training.pipeline.errors import InputError

_WEEK = np.timedelta64(7, "D")


class Calendar(Protocol):
    doubts: dict[str, None]
    """What the user should hear of the times given so far, in order."""

    def future_times(self, times: Times, count: int) -> Times: ...


def calendar_of(settings: BarSettings) -> Calendar | None:
    if settings.calendar is None:
        return None
    if EXCHANGE_CODE.fullmatch(settings.calendar):
        return Exchange(settings.calendar, settings.timezone)
    return ClosedDays(times_in_file(Path(settings.calendar), settings))


def _days(times: Times) -> Times:
    return times.astype("datetime64[D]")


class ClosedDays:
    def __init__(self, days: Times) -> None:
        self._days = _days(days)
        self.doubts: dict[str, None] = {}

    def future_times(self, times: Times, count: int) -> Times:
        return future_times(times, count, lambda future: ~np.isin(_days(future), self._days))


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
        self.doubts: dict[str, None] = {}

    def future_times(self, times: Times, count: int) -> Times:
        if usual_step(times) >= _WEEK / 2:
            return future_times(times, count)
        recent = times[-max(2, len(recent_weeks(times))) :]
        if (key := (recent.tobytes(), count)) not in self._made:
            self._made[key] = self._continued(recent, count)
        return self._made[key]

    def _continued(self, recent: Times, count: int) -> Times:
        reach = recent[-1] + 8 * (count * usual_step(recent) + _WEEK)  # a market may be open an eighth of the time
        sessions = _sessions(self._kind, recent[0].item().year, reach.item().year)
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

        future = future_times(local, count, is_open)
        if sessions.is_unknown(future).any():
            self._doubt(f"The calendar {self._code} does not reach these times, so they may fall on holidays.")
        return _converted(future, self._zone, clock)

    def _doubt(self, note: str) -> None:
        self.doubts[note] = None


class _Sessions:
    """An exchange's trading days and hours, on its own clock."""

    def __init__(self, kind: Any, first_year: int, last_year: int) -> None:
        start, end = pd.Timestamp(first_year, 1, 1), pd.Timestamp(last_year, 12, 31)
        end = max(end, (kind.bound_min() or start) + pd.Timedelta(days=364))
        end = min(end, kind.bound_max() or end)
        start = min(start, pd.Timestamp(end.year, 1, 1))
        start = max(start, kind.bound_min() or start)
        calendar = kind(start=start, end=end)
        self._span = np.array([start.date(), end.date()], "datetime64[D]")
        self._days = _days(calendar.sessions.to_numpy())
        self._opens, self._closes = (
            ends.dt.tz_convert(calendar.tz).dt.tz_localize(None).to_numpy("datetime64[us]")
            for ends in (calendar.opens, calendar.closes)
        )

    def is_unknown(self, times: Times) -> NDArray[np.bool_]:
        outside: NDArray[np.bool_] = (_days(times) < self._span[0]) | (_days(times) > self._span[1])
        return outside

    def has_day(self, times: Times) -> NDArray[np.bool_]:
        return np.isin(_days(times), self._days)

    def holds(self, times: Times, step: np.timedelta64, at_close: bool = True) -> NDArray[np.bool_]:
        """Whether each bar overlaps a session. An hour stamped 09:00 does, if trading starts at 09:30."""
        session = np.searchsorted(self._closes, times, "left" if at_close else "right")
        opens = self._opens[session.clip(max=len(self._opens) - 1)]
        overlaps: NDArray[np.bool_] = (session < len(self._opens)) & (times + step > opens)
        return overlaps

    def marks_ends(self, times: Times) -> bool:
        """Whether there are bars at the close itself."""
        return bool(np.isin(times, self._closes).any())

    def fit(self, times: Times) -> float:
        """How likely these are on the exchange's clock: on its days, and in its hours or always at midnight."""
        if is_intraday(times):
            return float(self.has_day(times).mean() + self.holds(times, usual_step(times)).mean())
        clocks = times - _days(times)
        is_round = (clocks == np.timedelta64(0, "us")) | np.isin(times, self._closes) | np.isin(times, self._opens)
        return float(self.has_day(times).mean() + (clocks == clocks[-1]).mean() + is_round.mean() / 100)


_sessions = cache(_Sessions)


def _converted(times: Times, zone: str, target: str) -> Times:
    if zone == target:
        return times
    return converted(times.astype("datetime64[us]").view(np.int64), zone, target).view("datetime64[us]")
