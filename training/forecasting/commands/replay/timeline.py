"""The dates at which a replay retrains, and the bars that arrive between them."""

from bisect import bisect_left
from dataclasses import dataclass
from datetime import date, datetime

import numpy as np
import pandas as pd
from pydantic import ValidationError

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.data.bars import Bars
from stagetune.training.forecasting.data.spans import SPAN, span_offset
from stagetune.training.forecasting.data.splits import trading_calendar
from stagetune.training.forecasting.data.times import format_time, stamp
from stagetune.training.forecasting.reading.settings import Reading

MOST_FOLDS = 2000


@dataclass(frozen=True)
class FoldDates:
    """A model retrained on the bars up to `until` forecasts from each later bar up to `end`."""

    number: int
    until: str
    end: str


class Timeline:
    def __init__(self, start: str | date, every: str, reading: Reading) -> None:
        self._reading = Reading(timezone=reading.timezone, until=reading.until)
        try:
            self.start = str(Reading.model_validate({"until": start}).until)
        except ValidationError:
            fix = "write a day (2024-01-31) or a time (2024-01-31 16:00)"
            raise InputError(f"{start!r} is not a date", place="--from", fix=fix) from None
        self.every = every.strip().lower()
        if not (span := SPAN.fullmatch(self.every)) or not 0 < int(span[1]) < 1000:
            raise InputError(f"{every!r} is not a span", place="--every", fix="write 30min, 4h, 5d, 1w, 3mo or 1y")
        self._unit, self._in_utc = span[2], False

    def folds(self, bars: Bars) -> list[FoldDates]:
        """One for each date that a bar follows before the next date. A weekend retrains once, not every day."""
        calendar, self._in_utc = trading_calendar(bars.shared_times()), bars.has_several_zones
        if not calendar[0] <= self._cutoff(self.start) < calendar[-1]:
            cause = f"the bars run from {format_time(calendar[0])} to {format_time(calendar[-1])}"
            raise InputError(cause, place="--from", fix="name a date between them, late enough to train a model")
        folds: list[FoldDates] = []
        number = 0
        while (after := self._cutoff(self._date(number))) < calendar[-1]:
            number = self._last_date_before(calendar[np.searchsorted(calendar, after, "right")], number)
            until, end = self._date(number), self._date(number := number + 1)
            if self._reading.until and self._cutoff(self._reading.until) < self._cutoff(end):
                end = self._reading.until
            folds.append(FoldDates(len(folds) + 1, until, end))
            if len(folds) > MOST_FOLDS:
                fix = "lengthen it, or start later with --from"
                raise InputError(f"that is over {MOST_FOLDS:,} retrainings", place="--every", fix=fix)
        return folds

    def _last_date_before(self, bar: np.datetime64, number: int) -> int:
        """From date `number` on, which is before the bar. By bisection, so that the work follows the bars."""

        def cutoff(further: int) -> np.datetime64:
            return self._cutoff(self._date(number + further))

        reach = 1
        while cutoff(reach) < bar:
            reach *= 2
        return number + bisect_left(range(reach), bar, lo=reach // 2, key=cutoff) - 1

    def _date(self, number: int) -> str:
        """Each is counted from the start, so that the 31st comes back after February."""
        in_days = "T" not in self.start and self._unit not in ("min", "h")
        moment = pd.Timestamp(datetime.fromisoformat(self.start)) + span_offset(self.every, times=number)
        return str((moment.date() if in_days else moment).isoformat())

    def _cutoff(self, until: str) -> np.datetime64:
        return stamp(self._reading.model_copy(update={"until": until}).last_moment(self._in_utc))
