"""Each value reaches the right symbols, from the right bar on."""

import numpy as np
import pandas as pd
import pytest

from stagetune import InputError
from stagetune.training.forecasting.data.columns import label_value
from stagetune.training.forecasting.reading.calendars import calendar_of
from stagetune.training.forecasting.reading.covariates.read import covariate_files, with_covariates
from stagetune.training.forecasting.reading.parse_cache import units
from stagetune.training.forecasting.reading.read import bars_in, units_of
from stagetune.training.forecasting.reading.settings import BarSettings
from tests.forecasting.made_up import bars_around, write_data
from tests.support.facts import tells

DAYS = pd.bdate_range("2024-01-15", periods=10)
HOURS = pd.DatetimeIndex([day + pd.Timedelta(hours=hour) for day in DAYS[:3] for hour in (10, 11, 12)])
NONE = -1


def bars_at(times, **columns):
    return bars_around(100 + np.arange(len(times), dtype=float), times).assign(**columns)


def read(folder, frames, files=(), past=(), known=(), told=None, at_close=None, **settings):
    write_data(folder, frames)
    (folder / "extra").mkdir(exist_ok=True)
    for name, text in dict(files).items():
        (folder / "extra" / name).parent.mkdir(exist_ok=True)
        (folder / "extra" / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    covariates = {"past": list(past), "known": list(known), "path": str(folder / "extra") if files else None}
    settings = BarSettings(path=str(folder / "data"), covariates=covariates | {"at_close": at_close}, **settings)
    prices = units_of(settings.path)
    bars = bars_in(prices, settings, None if told is None else told.append)
    return with_covariates(bars, [prices, units(covariate_files(settings))], settings, calendar_of(settings))


def seen(series, name):
    column = series.covariates[name]
    return np.append(NONE, column.values)[column.counts(series.times)].tolist()


def news(series, name):
    """The bars that have a value of their own."""
    first, end = series.covariates[name].arrivals(np.append(series.times[0] - np.timedelta64(1, "s"), series.times))
    return np.flatnonzero(end > first).tolist()


@pytest.mark.parametrize(
    ("at_close", "daily"), [(None, [NONE, 1, 2, 2, 2, 3, 3, 3, 3, 3]), ("vix", [1, 2, 2, 2, 2, 3, 3, 3, 3, 3])]
)
def test_a_dated_value_waits_for_the_next_day_unless_it_is_known_at_the_close(tmp_path, at_close, daily):
    files = {"vix.csv": "date,vix\n2024-01-15,1\n2024-01-16,2\n2024-01-17,\n2024-01-20,3\n"}
    bars = read(tmp_path, {"D": bars_at(DAYS), "H": bars_at(HOURS)}, files, past=["vix"], at_close=at_close)
    assert seen(bars["D"], "vix") == daily
    assert seen(bars["H"], "vix") == [NONE] * 3 + [1] * 3 + [2] * 3


@pytest.mark.parametrize("zone", [None, "America/New_York"])
@pytest.mark.parametrize("settings", [{}, {"timezone": "Asia/Tokyo"}])
def test_new_yorks_monday_reaches_no_bar_of_tokyo_before_it_has_closed(tmp_path, zone, settings):
    files = {"vix.csv": pd.DataFrame({"date": DAYS.tz_localize(zone), "vix": range(10)}).to_csv(index=False)}
    hours = pd.date_range("2024-01-16", periods=24, freq="h", tz="Asia/Tokyo")
    frames = {"DATED": bars_at(DAYS), "CLOSES": bars_at(DAYS + pd.Timedelta(hours=15)), "HOURS": bars_at(hours)}
    bars = read(tmp_path, frames, files, past=["vix"], **settings)
    assert seen(bars["DATED"], "vix") == seen(bars["CLOSES"], "vix") == [NONE, *range(9)]
    assert seen(bars["HOURS"], "vix").index(0) == (14 if zone else 9)  # when the day ends there, or in UTC


@pytest.mark.parametrize(("at_close", "expected"), [(None, [0, 1]), ({"x": False}, [NONE, 0])])
def test_a_column_of_the_price_file_is_known_at_its_close(tmp_path, at_close, expected):
    series = read(tmp_path, {"A": bars_at(DAYS, x=range(10))}, past=["x"], at_close=at_close)["A"]
    assert seen(series, "x")[:2] == expected


def test_a_daily_file_with_prices_of_its_own_waits_for_the_days_end_too(tmp_path):
    files = {"index.csv": bars_at(DAYS, level=np.arange(1, 11)).to_csv(index=False)}
    bars = read(tmp_path, {"D": bars_at(DAYS), "H": bars_at(HOURS)}, files, past=["level"])
    assert seen(bars["D"], "level") == [NONE, *range(1, 10)]
    assert seen(bars["H"], "level") == [NONE] * 3 + [1] * 3 + [2] * 3


def test_a_timed_value_counts_from_the_first_bar_at_or_after_it(tmp_path):
    files = {"f.csv": "time,funding\n2024-01-15 11:00,1\n2024-01-15 16:00,2\n2024-01-16 00:00,3\n2024-01-16 10:30,4\n"}
    bars = read(tmp_path, {"D": bars_at(DAYS), "H": bars_at(HOURS)}, files, past=["funding"])
    assert seen(bars["H"], "funding") == [NONE, 1, 1, 3, 4, 4, 4, 4, 4]
    assert seen(bars["D"], "funding")[:3] == [NONE, 3, 4]


def test_a_known_event_belongs_to_the_bars_that_hold_it(tmp_path):
    files = {"a.csv": "date,day\n2024-01-16,1\n2024-01-20,1\n", "b.csv": "time,talk\n2024-01-16 11:30,yes\n"}
    bars = read(tmp_path, {"D": bars_at(DAYS), "H": bars_at(HOURS)}, files, known=["day", "talk"])
    assert (news(bars["D"], "day"), news(bars["H"], "day")) == ([1, 5], [3, 4, 5])
    assert (news(bars["D"], "talk"), news(bars["H"], "talk")) == ([1], [4])


def test_zones_are_brought_to_each_symbols_clock(tmp_path):
    frames = {
        name: bars_at(HOURS.tz_localize(zone)) for name, zone in {"NY": "America/New_York", "TK": "Asia/Tokyo"}.items()
    }
    bars = read(tmp_path, frames, {"x.csv": "time,x\n2024-01-15T16:00:00Z,1\n"}, past=["x"])
    assert seen(bars["NY"], "x") == [NONE, *[1] * 8]
    assert seen(bars["TK"], "x") == [NONE] * 3 + [1] * 6
    with pytest.raises(InputError, match="no time zone"):
        read(tmp_path, frames, {"x.csv": "time,x\n2024-01-15 16:00,1\n"}, past=["x"])


def test_times_with_a_zone_against_bars_without_need_the_bars_zone(tmp_path):
    given = tmp_path, {"H": bars_at(HOURS)}, {"x.csv": "time,x\n2024-01-15T16:00:00Z,1\n"}
    with pytest.raises(InputError) as error:
        read(*given, past=["x"])
    assert "data.timezone" in error.value.fix
    assert seen(read(*given, past=["x"], timezone="America/New_York")["H"], "x")[:2] == [NONE, 1]


def test_rows_without_prices_are_not_bars_and_no_fault(tmp_path):
    frame, told = bars_at(DAYS, event=[0] * 9 + [1], x=range(10)), []
    frame.loc[8:, ["open", "high", "low", "close", "volume"]] = np.nan
    series = read(tmp_path, {"A": frame}, past=["x"], known=["event"], told=told)["A"]
    assert (len(series), told, series.covariates["event"].values[-1]) == (8, [], 1)


def test_until_cuts_past_columns_and_keeps_known_ones(tmp_path):
    frame = bars_at(DAYS, k=range(10), p=[*map(str, range(9)), "broken"])
    series = read(tmp_path, {"A": frame}, past=["p"], known=["k"], until="2024-01-19")["A"]
    assert [len(series), *(len(series.covariates[name].times) for name in "pk")] == [5, 5, 10]


@pytest.mark.parametrize(
    "files",
    [
        {"all.csv": "Ticker,Date,X\nA,2024-01-15,1\nb-usd,2024-01-15,2\nOTHER,2024-01-15,3\n"},
        {f"{name}.csv": f"date,x\n2024-01-15,{n}\n" for n, name in enumerate(["A", "B-USD", "OTHER"], 1)},
        {f"x/{name}_x.csv": f"date,x\n2024-01-15,{n}\n" for n, name in enumerate(["A", "B-USD", "OTHER"], 1)},
    ],
)
def test_values_by_symbol(tmp_path, files):
    bars = read(tmp_path, dict.fromkeys(["A", "B-USD", "C"], bars_at(DAYS)), files, past=["x"])
    assert [seen(bars[name], "x")[1] for name in ("A", "B-USD")] == [1, 2]
    assert not len(bars["C"].covariates["x"].values) if "all.csv" in files else "x" not in bars["C"].covariates


def test_the_markets_column_is_held_once_and_may_lie_among_the_prices(tmp_path):
    frames = {"A": bars_at(DAYS), "VIX": bars_at(DAYS), "vix_daily": pd.DataFrame({"date": DAYS, "vix": range(10)})}
    bars = read(tmp_path, frames, past=["vix"], told=(told := []))
    assert (bars.symbols, told, seen(bars["A"], "vix")) == (["A", "VIX"], [], [NONE, *range(9)])
    assert bars["A"].covariates["vix"] is bars["VIX"].covariates["vix"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("x.csv", "Export\n\nDatum;X;Art\n15.01.2024;1,5;Zins ö\n16.01.2024;-2,25;\n\nTotal;0;\n".encode("cp1252")),
        ("x.txt", "date\tx\tart\n20240116\t-225%\tn/a\n20240115\t150%\tZins ö\n".encode("utf-16")),
        ("x.json", '[{"date": "2024-01-15", "x": 1.5, "art": "ZINS Ö"}, {"date": "2024-01-16", "x": -2.25}]'),
        ("x.parquet", pd.DataFrame({"x": [1.5, -2.25], "art": ["Zins ö", None]}, DAYS[:2]).to_parquet()),
    ],
    ids=lambda given: given if len(given) < 12 else "",
)
def test_files_of_their_own_are_read_by_the_rules_of_bars(tmp_path, name, content):
    encoding = {"encoding": "cp1252"} if name == "x.csv" else {}
    series = read(tmp_path, {"A": bars_at(DAYS)}, {name: content}, past=["x", "art"], **encoding)["A"]
    assert seen(series, "x")[1:4] == [1.5, -2.25, -2.25]
    assert seen(series, "art")[1:3] == [label_value("Zins ö")] * 2


@pytest.mark.parametrize(
    ("files", "facts"),
    [
        ({"x.csv": "date,x\n2024-01-15,1\n2024-01-16,1..2\n2024-01-17,3\n"}, ["line 3", "1..2"]),
        ({"x.csv": "date,x\n2024-01-15,1\n2024-13-46,2\n2024-01-17,3\n"}, ["line 3", "2024-13-46"]),
        ({"x.csv": "date,x\n01/02/2024,1\n01/03/2024,2\n"}, ["data.date_order"]),
        ({"x.csv": "date,x,x\n2024-01-15,1,2\n"}, ["x.csv", "several"]),
        ({"x.csv": "x,y\n1,2\n"}, ["timestamp"]),
        ({"p.csv": "date,x\n2024-01-15,1\n", "q.csv": "date,x\n2024-01-15,2\n"}, ["p.csv", "q.csv"]),
        ({"x.csv": "date,who,x\n" + "".join(f"{day},p,1\n{day},q,2\n" for day in DAYS)}, ["2024-01-15", "symbol"]),
    ],
)
def test_what_could_be_misread_is_refused(tmp_path, files, facts):
    with pytest.raises(InputError) as error:
        read(tmp_path, {"A": bars_at(DAYS)}, files, past=["x"])
    assert tells(f"{error.value.place} {error.value.cause} {error.value.fix}", *facts)


def test_a_price_files_column_follows_bars_that_move_to_their_trading_dates(tmp_path):
    days = pd.bdate_range("2024-01-15", periods=40)
    frame = bars_at((days - pd.Timedelta(hours=9)).tz_localize("UTC"), k=range(40), p=range(40))
    series = read(tmp_path, {"A": frame}, past=["p"], known=["k"])["A"]
    assert series.times[0] == days[0]
    assert seen(series, "k") == seen(series, "p") == list(range(40))


def test_a_calendar_gives_half_days_and_the_days_around_holidays(tmp_path):
    days = pd.bdate_range("2024-11-25", "2024-12-03").drop("2024-11-28")
    series = read(tmp_path, {"A": bars_at(days)}, calendar="XNYS")["A"]
    assert [news(series, name) for name in ("before_holiday", "after_holiday", "half_day")] == [[2], [3], [3]]
