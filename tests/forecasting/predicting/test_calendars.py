"""Forecast times follow holidays and clock changes, and rows that deserve doubt are flagged."""

import pandas as pd
import pytest

import stagetune
from stagetune.training.forecasting.bars.read import read_bars
from stagetune.training.forecasting.bars.settings import BarSettings
from stagetune.training.forecasting.predicting.calendars import calendar_of
from stagetune.training.forecasting.predicting.futures import plan_futures
from stagetune.training.pipeline.errors import InputError
from tests.forecasting.bars.support import made_up
from tests.forecasting.bars.test_meaning import MISREAD, PRICES


def planned(times, count, closed=None, **settings):
    known = {"A": pd.DatetimeIndex(times).as_unit("us").to_numpy()}
    futures = plan_futures(known, None, (count, 1), calendar_of(BarSettings(path=".", **settings)), closed or {})
    return [str(time).replace("T", " ")[:16].removesuffix(" 00:00") for time in futures.times["A"]], futures.notes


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
