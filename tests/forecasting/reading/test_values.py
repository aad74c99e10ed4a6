"""Numbers and times, one spelling at a time and in random dialects."""

import csv
import gzip
import io
import random
import shutil
from datetime import UTC

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stagetune.training.files import text
from stagetune.training.forecasting.reading.cells.numbers import readings
from stagetune.training.forecasting.reading.containers import delimited
from tests.forecasting.reading.support import COLUMNS, HEADER, assert_same, made_up, read, refusal, rows, write

OHLCV = "{o},{h},{l},{c},{v}"


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("$1,234.50", 1234.5), ("1.234,5 €", 1234.5), ("1\u00a0234,5", 1234.5), ("1'234.5", 1234.5),
        ("12,34,567.5", 1234567.5), ("44.28K", 44280), ("1,5 Mio", 1.5e6), ("2.1B", 2.1e9), ("3.2万", 32000),
        ("1.07亿", 1.07e8), ("(3.5)", -3.5), ("−3.5", -3.5), ("3.5-", -3.5), ("-$3.5", -3.5), ("HK$ 7.8", 7.8),
        ("7.8 USD", 7.8), ("１２．５", 12.5), ("1,5E+03", 1500), ('="12.5"', 12.5), (".5", 0.5), ("0,123", 0.123),
    ],
)  # fmt: skip
def test_a_number_has_one_reading(cell, value):
    assert set(readings(cell).values()) == {value}


@pytest.mark.parametrize("cell", ["12%", "1,23,4", "1.2.3", "12abc", "--5", "(5", "2024-01-02", "110'16", "1 2", "K"])
def test_what_is_not_a_number_has_none(cell):
    assert readings(cell) == {}


def times(tmp_path, cells, **reading):
    path = write(tmp_path / "x.csv", HEADER + "".join(f'"{cell}",2,3,1,2,5\n' for cell in cells))
    return [str(time) for time in read(path, **reading).timestamp]


@pytest.mark.parametrize(
    "cell",
    [
        "2024-02-20T21:30:00Z", "2024-02-20 21:30:00-05:00", "2024/2/20 21:30", "20.02.2024 21.30", "20240220 213000",
        "20240220T213000Z", "202402202130", "20240220213000", "2/20/2024 9:30 PM", "2/20/24 9:30:00 p.m.",
        "20-Feb-2024 21:30", "20FEB2024:21:30:00", "Tuesday, February 20th, 2024 at 9:30 PM EST", "20 févr. 2024 21:30",
        "Tue Feb 20 21:30:00 2024", "Tue Feb 20 21:30:00 UTC 2024", "2024年2月20日 下午9:30", "2024年02月20日 21时30分",
        "2024/02/20-21:30", "21:30 20/02/2024", "1708464600", "1708464600.0", "1708464600000", "1708464600000000",
        "1708464600000000000", "1.708464600000000000e+12", "1,708,464,600,000", "45342.8958333333", "45342,8958333333",
    ],
)  # fmt: skip
def test_a_time_is_read_on_its_own_clock(tmp_path, cell):
    assert times(tmp_path, [cell]) == ["2024-02-20 21:30:00"]


def test_two_digit_years_run_from_1950_to_2049(tmp_path):
    assert times(tmp_path, ["20-Feb-50", "20-Feb-49"]) == ["1950-02-20 00:00:00", "2049-02-20 00:00:00"]


@pytest.mark.parametrize("cell", ["Feb 20", "20 Foo 2024", "Feb Mar 2024", "30 Feb 2024", "2024.5", "2024021", "9:30"])
def test_no_part_of_a_date_is_made_up(tmp_path, cell):
    assert "is not a date" in refusal(write(tmp_path / "x.csv", f"{HEADER}{cell},2,3,1,2,5\n"))


def test_epochs_may_change_unit_and_run_through_1970(tmp_path):
    assert times(tmp_path, [1735686000000, 1735689600000000]) == ["2024-12-31 23:00:00", "2025-01-01 00:00:00"]
    assert times(tmp_path, [-86400000, 86400000, 946684800000])[:2] == ["1969-12-31 00:00:00", "1970-01-02 00:00:00"]


def test_an_epoch_that_a_spreadsheet_rounded_is_refused(tmp_path):
    path = write(tmp_path / "x.csv", HEADER + "1.60946E+12,2,3,1,2,5\n")
    assert refusal(path).startswith("x.csv, line 2: '1.60946E+12' is not a date")


def test_offsets_keep_the_local_clock_unless_a_timezone_is_set(tmp_path):
    cells = ["2024-03-08 09:30:00-05:00", "2024-03-11 09:30:00-04:00"]
    assert times(tmp_path, cells) == ["2024-03-08 09:30:00", "2024-03-11 09:30:00"]
    assert times(tmp_path, cells, timezone="UTC") == ["2024-03-08 14:30:00", "2024-03-11 13:30:00"]
    for cell in (1710163800, "2024-03-11 21:30 Asia/Shanghai", "2024-03-11 06:30 PDT", "2024-03-11 09:30"):
        assert times(tmp_path, [cell], timezone="America/New_York") == ["2024-03-11 09:30:00"]
    path = write(tmp_path / "x.csv", "Gmt time,open,high,low,close\n2024-03-11 13:30:00,2,3,1,2\n")
    assert str(read(path, timezone="America/New_York").timestamp[0]) == "2024-03-11 09:30:00"
    path = write(tmp_path / "x.csv", HEADER + "2024-03-11 13:30 CST,2,3,1,2,5\n")
    assert "line 2: the time zone CST" in refusal(path, timezone="UTC")


def test_an_ambiguous_date_order_names_the_setting(tmp_path):
    cells = ["01/02/2024", "02/02/2024", "05/02/2024"]
    assert times(tmp_path, cells, date_order="day-first")[-1] == "2024-02-05 00:00:00"
    assert times(tmp_path, cells, date_order="month-first")[-1] == "2024-05-02 00:00:00"
    message = refusal(tmp_path / "x.csv")
    assert message.startswith("x.csv, line 2: the date '01/02/2024' could be day-first or month-first")
    assert "data.date_order" in message


def test_dates_in_both_orders_are_refused(tmp_path):
    path = write(tmp_path / "x.csv", HEADER + "13/02/2024,2,3,1,2,5\n02/14/2024,2,3,1,2,5\n")
    assert refusal(path).startswith("x.csv, line 3: '02/14/2024' is not a day-first date")


def test_a_dump_takes_its_date_order_from_those_beside_it(tmp_path, tmp_path_factory):
    bars = made_up(20, "D", "2024-01-16")
    for month, part in bars.groupby(bars.timestamp.dt.month):
        write(tmp_path / f"ACME-2024-0{month}.csv", HEADER + rows(part, "{t:%m/%d/%Y}," + OHLCV))
    assert_same(read(tmp_path), bars)
    assert_same(read(shutil.make_archive(tmp_path_factory.mktemp("zip") / "dumps", "zip", tmp_path)), bars)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(text, "_BLOCK", 300)
    monkeypatch.setattr(delimited, "_BLOCK", 1000)


def test_the_last_row_can_settle_the_whole_file(tmp_path, small_blocks):
    bars = made_up(12 * 24 + 1, "h", "2024-03-01")
    assert_same(read(write(tmp_path / "x.csv", HEADER + rows(bars, "{t:%m/%d/%Y %H:%M}," + OHLCV))), bars)
    whole = "".join(f"{1700000000 + 60 * row}\t1.200\t1.300\t1.100\t1.200\n" for row in range(300))
    found = read(write(tmp_path / "x.csv", f"t\to\th\tl\tc\n{whole}1800000000\t999,5\t1.300\t999,5\t1.200\n"))
    assert found.open.tolist() == [1200] * 300 + [999.5]


def test_a_line_deep_in_a_file_is_named(tmp_path, small_blocks):
    lines = rows(made_up(200), "{t}," + OHLCV + ',"a\nnote"').replace(',"a\nnote"', ",", 150).splitlines()
    lines[120] = "2030-01-01,2,3,1,x,5,"
    assert refusal(write(tmp_path / "x.csv", HEADER.strip() + ",note\n" + "\n".join(lines))).startswith(
        "x.csv, line 122:"
    )


@pytest.mark.parametrize(
    ("separator", "row", "first_open"),
    [
        (",", "110.123|110.223|110.023|110.123|5", 110.123),
        ("\t", "110.123|110.223|110.023|110.123|1,234", 110.123),
        (";", "110,123|110,223|110,023|110,123|1234", 110.123),
        (",", '"71,500"|"71,600"|"71,400"|"71,500"|"12,345,678"', 71500),
        (",", '"71,500"|"71,600"|"71,400"|"71,500"|5', None),
        (";", "71.500|71.600|71.400|71.500|5", None),
    ],
)
def test_three_digits_after_a_mark_need_evidence(tmp_path, separator, row, first_open):
    path = write(tmp_path / "x.csv", f"date|open|high|low|close|volume\n2024-01-02|{row}\n".replace("|", separator))
    if first_open:
        assert read(path).open[0] == first_open
    else:
        assert "set data.decimal" in refusal(path)
        assert {read(path, decimal=mark).open[0] for mark in ("point", "comma")} == {71.5, 71500}


NAMES = [
    ["date", "open", "high", "low", "close", "volume"],
    ["<DATETIME>", "<OPEN>", "<HIGH>", "<LOW>", "<CLOSE>", "<VOL>"],
    ["Trade Date ", "Open Price", "High Price", "Low Price", "Close Price", "Total Volume"],
    ["日期", "开盘价", "最高价", "最低价", "收盘价", "成交量"],
    ["Datum", "Eröffnung", "Hoch", "Tief", "Schluss", "Stücke"],
]
DATES = ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d-%m-%y", "%m/%d/%y"]
DATES += ["%d %b %Y", "%B %d, %Y", "%d-%b-%y", 1, 10**3, 10**6, 10**9]
CLOCKS = [" %H:%M", " %H:%M:%S", "T%H:%M:%S.000Z", " %I:%M %p", " %H:%M:%S+08:00"]
MARKS = [("", "."), (",", "."), ("", ","), (".", ","), ("\u00a0", ","), ("'", ".")]


def in_dialect(bars, choose):
    """The bytes of a file, with every habit of its writer drawn by `choose`."""
    date, clock, (thousands, decimal) = choose(DATES), choose(CLOCKS), choose(MARKS)
    names, currency, has_header = choose(NAMES), choose(["{}", "{}", "${}", "{} €"]), choose([True, True, False])
    has_clock = bars.timestamp.dt.hour.any() or choose([True, False])

    def when(time):
        if isinstance(date, int):
            return str(int(time.replace(tzinfo=UTC).timestamp()) * date)
        return time.strftime(date + clock * bool(has_clock))

    def number(value, places):
        return f"{value:,.{places}f}".translate({ord(","): thousands, ord("."): decimal})

    table = [
        [when(time), *(currency.format(number(price, 2)) for price in prices), number(volume, 0)]
        for time, *prices, volume in bars[COLUMNS].itertuples(index=False)
    ]
    shuffle = random.Random(choose(range(100))).sample
    table = choose([table, table[::-1], shuffle(table, len(table))])
    if has_header:
        order = choose([range(7), shuffle(range(7), 7), range(6)])
        table = [
            [[*row, note][column] for column in order]
            for row, note in [(names, "remark"), *((r, 'a, "b"') for r in table)]
        ]
    table.insert(choose(range(len(table))), [])
    table = choose([[], [["Prices of ACME, adjusted"], []]]) + table + choose([[], [["Source: a broker"]]])
    stream = io.StringIO()
    quoting, ends = choose([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]), choose(["\n", "\r\n", "\r"])
    csv.writer(stream, delimiter=choose(",;\t|"), quoting=quoting, lineterminator=ends).writerows(table)
    content = stream.getvalue()
    legacy = "gbk" if "日期" in content else "cp1252"
    try:
        encoded = content.encode(choose(["utf-8", "utf-8-sig", "utf-16", "utf-16-be", legacy]))
    except UnicodeEncodeError:
        encoded = content.encode()
    return choose([encoded, gzip.compress(encoded)])


@settings(max_examples=120, derandomize=True, deadline=None, database=None)
@given(st.integers(0, 2**32))
def test_bars_survive_any_dialect(tmp_path_factory, seed):
    choose = random.Random(seed).choice
    step, level = choose(["B", "D", "7h", "470min"]), choose([3.0, 150.0, 995.0, 41000.0])
    bars = made_up(45, step, pd.Timestamp(choose(["1999-12-10", "2012-02-05", "2024-10-01"])), level, seed)
    assert_same(read(write(tmp_path_factory.getbasetemp() / "dialect.csv", in_dialect(bars, choose))), bars)
