import numpy as np
import pandas as pd
import pytest

from stagetune.training.forecasting.data.timetable import future_times


def sessions(days, *hours, step="5min"):
    return pd.DatetimeIndex(
        [
            moment
            for day in days
            for first, last in hours
            for moment in pd.date_range(f"{day.date()} {first}", f"{day.date()} {last}", freq=step)
        ]
    )


WEEKDAYS = pd.bdate_range("2024-01-01", periods=70)
HOURS = pd.date_range("2024-01-01", periods=24 * 70, freq="h")
SERIES = {
    "daily stocks": WEEKDAYS,
    "daily, stamped at the close": WEEKDAYS + pd.Timedelta(hours=16),
    "daily crypto": pd.date_range("2024-01-01", periods=70),
    "Sunday to Thursday": pd.bdate_range("2024-01-01", periods=70, freq="C", weekmask="Sun Mon Tue Wed Thu"),
    "Shanghai, with its lunch break": sessions(WEEKDAYS[:25], ("09:35", "11:30"), ("13:05", "15:00")),
    "currencies, Sunday night to Friday night": HOURS[(HOURS + pd.Timedelta(hours=2)).day_of_week < 5],
    "hourly crypto": HOURS,
    "a step that does not divide a day": pd.date_range("2024-01-01", periods=80, freq="95min"),
    "weekly": pd.date_range("2024-01-05", periods=40, freq="W-FRI"),
    "month ends": pd.date_range("2020-01-31", periods=40, freq="ME"),
    "last weekdays of months": pd.date_range("2020-01-31", periods=40, freq="BME"),
    "quarter starts": pd.date_range("2010-01-01", periods=40, freq="QS"),
}


def check(known, expected):
    np.testing.assert_array_equal(future_times(known.to_numpy(), len(expected)), expected.to_numpy())


@pytest.mark.parametrize("name", SERIES)
def test_a_series_is_continued_as_it_went_on(name):
    times = SERIES[name]
    for cut in range(len(times) * 2 // 3, len(times) * 2 // 3 + 7):
        check(times[:cut], times[cut:])


def test_holidays_half_days_and_a_working_saturday_are_not_repeated():
    times = sessions(WEEKDAYS[:40], ("09:30", "15:30"), step="h")
    known = times[times < "2024-02-12"]
    half_day = (known.normalize() == "2024-02-09") & (known.hour > 12)
    known = known[~half_day & (known.normalize() != "2024-02-05")].union([pd.Timestamp("2024-02-03 09:30")])
    check(known.union(times[times.normalize() == "2024-02-12"]), times[times >= "2024-02-13"])


@pytest.mark.parametrize("count", [2, 5])
def test_less_than_a_week_of_daily_bars_still_skips_the_weekend(count):
    check(WEEKDAYS[:count], WEEKDAYS[count:20])


def test_two_days_of_intraday_bars_give_the_other_weekdays_their_hours():
    times = SERIES["Shanghai, with its lunch break"]
    check(times[20:90], times[90:500])
