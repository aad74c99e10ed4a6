"""Forecast times follow holidays and clock changes, and rows that deserve doubt are flagged."""

import numpy as np
import pandas as pd
import pytest

import stagetune
from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.commands.predict.futures import plan_futures
from stagetune.training.forecasting.data.series import Series
from stagetune.training.forecasting.reading.calendars import calendar_of
from stagetune.training.forecasting.reading.settings import BarSettings
from tests.forecasting.reading.support import made_up, read_bars
from tests.forecasting.reading.test_meaning import MISREAD, PRICES


def planned(times, count, closed=None, **settings):
    known = [Series("A", pd.DatetimeIndex(times).as_unit("us").to_numpy(), np.ones((len(times), 6)))]
    futures = plan_futures(known, None, (count, 1), calendar_of(BarSettings(path=".", **settings)), closed or {})
    return [str(time).replace("T", " ")[:16].removesuffix(" 00:00") for time in futures.times[0]], futures.notes


def hours(last_day, clocks, zone=None):
    days = pd.bdate_range(end=last_day, periods=15)
    times = pd.DatetimeIndex([day + pd.Timedelta(hours=clock) for day in days for clock in clocks])
    return times.tz_localize(zone).tz_convert(None) if zone else times


NEW_YORK, REGULAR = "America/New_York", [9.5 + hour for hour in range(7)]


@pytest.mark.parametrize(
    ("code", "times", "expected"),
    [
        ("XNYS", hours("2024-07-02", [0]), ["2024-07-03", "2024-07-05"]),
        ("XSHG", hours("2024-09-30", [15]), ["2024-10-08 15:00"]),
        ("XNYS", hours("2024-03-08", [0], NEW_YORK), ["2024-03-11 04:00"]),
        ("XNYS", hours("2024-03-08", REGULAR, NEW_YORK), ["2024-03-11 13:30", "2024-03-11 14:30"]),
        ("XNYS", hours("2024-07-03", REGULAR)[:-4], ["2024-07-03 12:30", "2024-07-05 09:30"]),
        ("XNYS", hours("2024-03-28", range(4, 20), NEW_YORK), ["2024-04-01 08:00"]),
        ("XNYS", pd.date_range(end="2024-12-01", periods=20, freq="MS"), ["2025-01-01"]),
    ],
    ids=["holiday", "golden week", "days in UTC", "hours in UTC", "early close", "extended hours", "months"],
)
def test_an_exchanges_calendar_gives_the_next_bars(code, times, expected):
    assert planned(times, len(expected), calendar=code) == (expected, [])


def globex(last):
    """Hours from Sunday at 17:00 to Friday at 16:00 in Chicago, with an hour's rest each day, in UTC."""
    times = pd.date_range(end=last, periods=24 * 30, freq="h")
    days = (times + pd.Timedelta(hours=7)).day_of_week
    return times[(times.hour != 16) & (days < 5)].tz_localize("America/Chicago").tz_convert(None)


def tel_aviv(last_day, clocks):
    days = pd.bdate_range(end=last_day, periods=20, freq="C", weekmask="Sun Mon Tue Wed Thu")
    return pd.DatetimeIndex([day + pd.Timedelta(hours=clock) for day in days for clock in clocks])


AT_THE_END = [*REGULAR[1:], 16]
TOKYO = [9, 9.5, 10, 10.5, 11, 12.5, 13, 13.5, 14, 14.5]
NEW_TOKYO = hours("2024-11-01", TOKYO).append(hours("2024-11-06", [*TOKYO, 15])[-22:])


@pytest.mark.parametrize(
    ("code", "times", "expected"),
    [
        ("CMES", globex("2024-02-19 10:00"), ["2024-02-19 17:00", "2024-02-19 23:00", "2024-02-20"]),
        ("CMES", globex("2024-02-13 14:00"), ["2024-02-13 21:00", "2024-02-13 23:00"]),
        ("XNYS", hours("2024-07-03", AT_THE_END)[:-5], ["2024-07-03 12:30", "2024-07-03 13:00", "2024-07-05 10:30"]),
        ("XNYS", hours("2024-07-03", range(10, 17))[:-4], ["2024-07-03 13:00", "2024-07-05 10:00"]),
        ("XTKS", NEW_TOKYO[:-13], ["2024-11-05 14:30", "2024-11-05 15:00", "2024-11-06 09:00"]),
        ("XTKS", NEW_TOKYO[:-1], ["2024-11-06 15:00", "2024-11-07 09:00"]),
        ("XTKS", NEW_TOKYO[:-17], ["2024-11-05 12:30"]),
        ("XTAE", tel_aviv("2026-01-04", [0]), [f"2026-01-{day:02}" for day in (5, 6, 7, 8, 9, 12)]),
    ],
    ids=[
        "futures",
        "futures' rest",
        "short last bar",
        "whole last bar",
        "new close",
        "its second day",
        "lunch",
        "week",
    ],
)
def test_the_calendar_knows_hours_that_the_bars_have_not_shown(code, times, expected):
    assert planned(times, len(expected), calendar=code) == (expected, [])


def test_a_new_trading_day_has_its_own_hours():
    times, _ = planned(tel_aviv("2026-01-05", range(10, 18)), 40, calendar="XTAE")
    assert [time[11:13] for time in times if time.startswith("2026-01-09")] == ["10", "11", "12", "13"]


@pytest.mark.parametrize("calendar", [None, "XNYS"])
def test_times_too_far_off_are_refused(calendar):
    with pytest.raises(InputError, match="past the year 2199"):
        planned(pd.date_range("2020-01-01", periods=20, freq="MS"), 10_000, calendar=calendar)


def test_a_calendar_says_where_it_cannot_help():
    assert "does not reach" in planned(hours("2090-01-06", [0]), 2, calendar="XSHG")[1][0]
    assert "set data.timezone" in planned(hours("2024-03-01", [1, 2, 3]), 2, calendar="XNYS")[1][0]
    with pytest.raises(InputError, match="there is no exchange XNYZ"):
        planned(hours("2024-03-01", [0]), 2, calendar="XNYZ")


def test_a_file_of_closed_days(tmp_path):
    (tmp_path / "closed.csv").write_text("Date,Holiday\n2024-12-25,Christmas Day\n2024-12-26\n")
    times, _ = planned(hours("2024-12-24", [10, 11]), 3, calendar=str(tmp_path / "closed.csv"))
    assert times == ["2024-12-27 10:00", "2024-12-27 11:00", "2024-12-30 10:00"]


@pytest.mark.parametrize(
    ("name", "expected", "advises"),
    [
        ("utc_after_dst.csv", ["2024-03-14 13:30", "2024-03-14 14:30"], True),
        ("yahoo_monthly_live_row.csv", ["2025-10-01", "2025-11-01"], False),
        ("yahoo_daily_live_row_same_day.csv", ["2025-09-26", "2025-09-29"], False),
        ("dukascopy_flat_saturday.csv", ["2025-09-29", "2025-09-29 01:00"], False),
    ],
)
def test_without_a_calendar_the_bars_decide(name, expected, advises):
    bars = read_bars(str(MISREAD / name))
    closed = dict(zip("A", bars.attrs["closed"].values(), strict=False))
    times, notes = planned(bars.timestamp, 2, closed)
    assert (times, any("data.calendar" in note for note in notes)) == (expected, advises)


def test_doubtful_symbols_are_flagged_by_name_and_a_whole_calendar_serves_each(small_model):
    bars = made_up(60, start="2030-05-01")
    split, spike = bars.copy(), bars.copy()
    split.loc[58:, PRICES] /= 4
    spike.loc[59, "low"] /= 10
    frames = {"FINE": bars, "GONE": bars[:30], "NEW": bars[-3:], "SPIKE": spike, "SPLIT": split}
    panel = pd.concat(own.assign(symbol=name) for name, own in frames.items())
    days = pd.bdate_range("2030-01-01", "2030-12-31").drop(pd.Timestamp("2030-07-24"))
    for at in (days, days[days > bars.timestamp[59]][:2]):
        forecast = stagetune.load(small_model).predict(panel, at=at)
        first = forecast[forecast.step == 1].set_index("symbol")
        assert (len(forecast), first["flags"].tolist()) == (10, ["", "stale", "short", "spike", "split"])
        assert first.timestamp[["FINE", "GONE"]].tolist() == [pd.Timestamp("2030-07-25"), bars.timestamp[30]]
        assert [note.split()[-1] for note in forecast.attrs["notes"][-4:]] == ["GONE.", "NEW.", "SPLIT.", "SPIKE."]
    assert set(stagetune.load(small_model).predict(bars[:30], at=days[-1:])["flags"]) == {"stale"}
