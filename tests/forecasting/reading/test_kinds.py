"""Other files of the kinds in `cases/`, under names that no table knows."""

import json

import numpy as np
import pandas as pd
import pytest

from tests.forecasting.reading.support import (
    HEADER,
    as_csv,
    assert_same,
    inspected,
    made_up,
    read,
    refusal,
    repairs,
    rows,
    write,
)

BARS = made_up(40)
PRICES = ["open", "high", "low", "close"]
QUIET = BARS.drop(columns="volume")


def saved(tmp_path, bars, name="x.csv"):
    return write(tmp_path / name, bars.to_csv(index=False))


def test_an_unknown_column_is_the_volume_if_another_pays_for_it(tmp_path):
    path = saved(tmp_path, QUIET.assign(kasa=(BARS.volume * BARS.close).round(), lot=BARS.volume))
    assert_same(read(path), BARS)


def test_an_unknown_column_like_a_volume_is_asked_about(tmp_path):
    path = saved(tmp_path, QUIET.assign(obrot=BARS.volume))
    assert "data.columns: {volume: obrot}, or {volume: none}" in refusal(path)
    assert_same(read(path, columns={"volume": "obrot"}), BARS)
    assert not read(path, columns={"volume": "none"}).volume.any()


def test_so_is_a_thin_one_and_one_named_like_an_amount(tmp_path):
    for name, volumes in (("Antal", BARS.volume * (BARS.index % 3 == 0)), ("Umsatz Stk", BARS.volume)):
        assert f"{{volume: {name}}}" in refusal(saved(tmp_path, QUIET.assign(**{name: volumes})))


def test_a_comma_that_may_also_mark_thousands_is_asked_about(tmp_path):
    bars = BARS.assign(volume=(100_000 + BARS.index * 1001) / 1000)
    text = bars.assign(volume=bars.volume.map("{:.3f}".format)).to_csv(index=False, sep=";").replace(".", ",")
    path = write(tmp_path / "x.csv", text)
    assert "could mark thousands" in refusal(path)
    assert_same(read(path, decimal="comma"), bars)


def test_columns_unlike_a_volume_stop_nothing(tmp_path):
    noise = np.random.default_rng(0).uniform(1, 99, 40).round(2)
    others = {"rsi": noise, "macd": noise * 9 - 400, "cap": BARS.close * 1e6, "spread": noise * 5, "oi": BARS.volume}
    assert not read(saved(tmp_path, QUIET.assign(**others))).volume.any()


@pytest.mark.parametrize("name", ["PERMNO", "gvkey", "security_id", "CompositeFIGI", "conid"])
def test_a_security_keeps_its_bars_when_tickers_change_hands(tmp_path, name):
    renamed = BARS.assign(**{name: 11, "ticker": ["OLD"] * 15 + [""] * 5 + ["NEW"] * 20})
    heir = made_up(40, seed=1)[25:].assign(**{name: 12, "ticker": "OLD"})
    found = read(saved(tmp_path, pd.concat([renamed, heir]).sort_values("timestamp")))
    assert_same(found[found.symbol == "NEW"], BARS)
    assert_same(found[found.symbol == "OLD"], heir)


def test_an_identifier_joins_no_classes_of_shares_and_a_row_number_splits_nothing(tmp_path):
    classes = pd.concat([BARS.assign(ticker="A"), made_up(40, seed=1).assign(ticker="B")]).assign(company_id=7)
    assert read(saved(tmp_path, classes)).groupby("symbol").size().to_dict() == {"A": 40, "B": 40}
    for bars in (BARS, BARS.assign(ticker="x")):
        assert set(read(saved(tmp_path, bars.assign(unique_id=range(40)))).symbol) == {"x"}


def test_an_identifier_is_the_same_however_it_was_saved(tmp_path):
    for part, number in enumerate(["001004", "1004", "1004.0", "1,004"]):
        saved(tmp_path, BARS[part::4].assign(tic="A", gvkey=number), f"{part}.csv")
    assert read(tmp_path).symbol.tolist() == ["A"] * 40
    assert set(read(saved(tmp_path, BARS.assign(code=7203.0))).symbol) == {"7203"}


def test_an_identifier_holds_across_a_file_for_each_day(tmp_path):
    for day in range(6):
        table = pd.concat([BARS[day : day + 1]] * 3).assign(sid=[1, 2, 3], ticker=["A", "B", "C" if day < 3 else "D"])
        saved(tmp_path, table, f"{day}.csv")
    assert read(tmp_path).groupby("symbol").size().to_dict() == {"A": 6, "B": 6, "D": 6}


def in_utc(zone, bars=BARS):
    return bars.assign(timestamp=bars.timestamp.dt.tz_localize(zone).dt.tz_convert("UTC"))


@pytest.mark.parametrize("zone", ["Europe/Berlin", "Asia/Kolkata", "Asia/Tokyo", "Australia/Sydney"])
@pytest.mark.parametrize("timezone", [None, "America/New_York"])
def test_a_daily_bar_stamped_in_utc_has_its_trading_date(tmp_path, zone, timezone):
    bars = made_up(60)
    stamped = in_utc(zone, bars)
    for times in (stamped.timestamp, stamped.timestamp.dt.as_unit("ms").astype("int64")):
        found = read(saved(tmp_path, stamped.assign(timestamp=times)[::-1]), timezone=timezone)
        assert_same(found, bars)
        instants = found.attrs["clocks"]["x"].to_utc(found.timestamp.to_numpy())
        assert np.array_equal(instants, stamped.timestamp.dt.tz_convert(None))


@pytest.mark.parametrize("step", ["W-MON", "MS"])
def test_so_have_weeks_and_months(tmp_path, step):
    bars = made_up(30, step)
    assert_same(read(saved(tmp_path, in_utc("Europe/Berlin", bars))), bars)


def test_so_have_those_written_on_a_western_clock(tmp_path):
    bars = made_up(60)
    stamps = in_utc("Europe/Berlin", bars).timestamp.dt.tz_convert("America/New_York")
    assert_same(found := read(saved(tmp_path, bars.assign(timestamp=stamps))), bars)
    assert np.array_equal(found.attrs["clocks"]["x"].to_utc(found.timestamp.to_numpy()), stamps.dt.tz_convert(None))


def test_a_total_under_dates_of_digits_makes_no_epochs_of_them(tmp_path):
    text = "code," + HEADER + rows(BARS, "A,{t:%Y%m%d},{o},{h},{l},{c},{v}") + "Total,809612345,9,9,9,9,9\n"
    assert_same(read(write(tmp_path / "x.csv", text)), BARS)


def test_until_goes_by_the_trading_date(tmp_path):
    path = saved(tmp_path, in_utc("Asia/Tokyo"))
    assert_same(read(path, until=str(BARS.timestamp[21].date())), BARS[:22])


@pytest.mark.parametrize(
    ("days", "clock", "zone"),
    [
        ("Mon Tue Wed Thu Fri", "21:00", "Z"),  # New York's close
        ("Sun Mon Tue Wed Thu", "12:00", "Z"),  # Riyadh's
        ("Sun Mon Tue Wed Thu", "17:00", "+02:00"),
        ("Sun Mon Tue Wed Thu", "17:00", ""),  # the open of a day in foreign exchange
        ("Mon Tue Wed Thu Fri Sat Sun", "16:00", "Z"),
    ],
)
def test_other_daily_stamps_stay(tmp_path, days, clock, zone):
    bars = made_up(40, pd.offsets.CustomBusinessDay(weekmask=days), f"2024-02-05 {clock}")
    assert_same(read(write(tmp_path / "x.csv", HEADER + rows(bars, "{t}" + zone + ",{o},{h},{l},{c},{v}"))), bars)


def test_midnights_in_utc_without_a_zone_are_asked_about(tmp_path):
    stamps = in_utc("Asia/Tokyo").timestamp.dt.tz_convert(None)
    path = saved(tmp_path, unzoned := BARS.assign(timestamp=stamps))
    assert "set data.timezone" in refusal(path)
    assert_same(read(path, timezone="Asia/Riyadh"), unzoned)
    assert_same(found := read(path, timezone="Asia/Tokyo"), BARS)
    assert np.array_equal(found.attrs["clocks"]["x"].to_utc(found.timestamp.to_numpy()), stamps)


@pytest.mark.parametrize(
    ("zone", "days", "timezone"),
    [
        ("Asia/Riyadh", "Sun Mon Tue Wed Thu", None),
        ("America/New_York", "Mon Tue Wed Thu Fri", "America/Chicago"),
        ("Europe/London", "Mon Tue Wed Thu Fri", "America/New_York"),
    ],
)
def test_no_daily_bar_lands_on_the_evening_before(tmp_path, zone, days, timezone):
    bars = made_up(60, pd.offsets.CustomBusinessDay(weekmask=days))
    assert_same(read(saved(tmp_path, in_utc(zone, bars)), timezone=timezone), bars)


@pytest.mark.parametrize("zone", ["UTC", "Asia/Tokyo"])
def test_a_timezone_moves_hours_and_no_dates(tmp_path, zone):
    for step, moves in (("D", False), ("h", True)):
        bars = made_up(30, step)
        zoned = bars.assign(timestamp=bars.timestamp.dt.tz_localize(zone))
        there = bars.assign(timestamp=zoned.timestamp.dt.tz_convert("America/New_York").dt.tz_localize(None))
        for content in (zoned.to_csv(index=False), zoned.to_parquet()):
            assert_same(read(write(tmp_path / "x", content), timezone="America/New_York"), there if moves else bars)


@pytest.mark.parametrize(
    "prices",
    [{"open": 0}, {"low": 0}, {"open": 0, "low": 0}, {"close": 0}, {"high": 0}, {"close": -99}, {"open": -1}]
    + [dict.fromkeys(PRICES, number) for number in (0, -1, -9999)],
)
def test_a_bar_with_a_placeholder_is_dropped(tmp_path, prices):
    bars = BARS.copy()
    bars.loc[7, list(prices)] = list(prices.values())
    assert_same(read(path := saved(tmp_path, bars)), BARS.drop(7))
    assert repairs(path) == {"zero_bars": 1}


def test_prices_that_pass_through_zero_are_kept(tmp_path):
    spread = BARS.assign(**(BARS[PRICES] - BARS.close[20]).round(2))
    spread.loc[30, PRICES], spread.loc[31, PRICES] = 0, -1
    assert (spread.close < 0).any()
    assert_same(read(saved(tmp_path, spread)), spread)


TEXT = BARS.assign(timestamp=BARS.timestamp.astype(str))
EPOCHS = BARS.assign(timestamp=BARS.timestamp.dt.as_unit("s").astype("int64"))
RECORDS, LISTS = TEXT.to_dict("records"), EPOCHS.astype(str).to_numpy().tolist()
REPLIES = {
    "records": {"status": "OK", "count": 40, "errors": [], "tags": ["a"], "results": RECORDS},
    "rows": {"code": "0", "data": {"last": 1, "candles": LISTS[::-1]}},
    "columns": {"s": "ok", **{name[0]: cells for name, cells in EPOCHS.to_dict("list").items()}},
    "columns apart": {
        "chart": [
            {
                "meta": {"validRanges": ["1d", "5d"], "periods": {"pre": {"start": 1}}},
                "timestamp": EPOCHS.timestamp.tolist(),
                "indicators": {"quote": [EPOCHS.drop(columns="timestamp").to_dict("list")]},
            }
        ]
    },
    "by time": {"Meta": {"Note": "days"}, "Series": TEXT.set_index("timestamp").to_dict("index")},
    "names beside": {"history": {"columns": list(TEXT), "data": TEXT.to_numpy().tolist()}, "cursor": {"data": [[0]]}},
    "groups": {
        "candles": [
            {"time": bar["timestamp"], "volume": bar["volume"], "mid": {name[0]: bar[name] for name in PRICES}}
            for bar in RECORDS
        ]
    },
    **{
        f"pandas {orient}": json.loads(BARS.set_index("timestamp").to_json(orient=orient, date_format="iso"))
        for orient in ("columns", "index", "split", "table")
    },
}


@pytest.mark.parametrize("name", REPLIES)
def test_bars_are_found_in_a_reply(tmp_path, name):
    write(tmp_path / "x.json", json.dumps(REPLIES[name], indent=len(name) % 2 or None))
    write(tmp_path / "quote.json", json.dumps({"symbol": "X", "dayHigh": 2, "dayLow": 1, "use": ["high", "low"]}))
    assert_same(found := read(tmp_path), BARS)
    assert set(found.symbol) == {"x"}


def test_a_reply_may_have_several_symbols_or_pages(tmp_path):
    pages = [{"ticker": name, "bars": part} for name in "AB" for part in (RECORDS[:9], RECORDS[9:])]
    replies = [
        {"bars": {"A": RECORDS, "B": RECORDS}},
        {"data": {"A": {"bars": RECORDS}, "B": {"bars": RECORDS}}},
        {"code": "0", "data": [{"code": name, "bars": RECORDS} for name in "AB"]},
    ]
    for text in (*map(json.dumps, replies), "\n".join(map(json.dumps, pages))):
        assert_same(found := read(write(tmp_path / "x.jsonl", text)), pd.concat([BARS] * 2))
        assert set(found.symbol) == {"A", "B"}
    assert_same(read(write(tmp_path / "x.jsonl", "\n".join(map(json.dumps, LISTS)))), BARS)


def test_a_bad_cell_in_a_reply_is_placed(tmp_path):
    reply = {"results": [*RECORDS[:30], RECORDS[30] | {"high": "oops"}]}
    assert refusal(write(tmp_path / "x.json", json.dumps(reply))).startswith("x.json, results, row 31: in high")
    assert "line 1: not valid JSON" in refusal(write(tmp_path / "x.json", f"// bars\n{json.dumps(reply)}"))


@pytest.mark.parametrize(
    ("header", "row", "cause"),
    [
        ("id,price,qty,quote_qty,time,is_buyer_maker", "{i},{c},{v},{a},{s}000,true", "trades, not bars"),
        ("time,price,amount", "{s}000,{c},{v}", "single trades"),
        ("time,bid,ask,bid_size,ask_size", "{t},{l},{h},{v},{v}", "quotes, not bars"),
        ("Date,Close,Volume", "{t},{c},{v}", "closes alone"),
        ("DATE,SP500", "{t},{c}", "closes alone"),
        ("Date,A,B,D,E", "{t},{c},{a},{v},1{i}", "closes alone"),
        ("Date,avaus,ylin,alin,loppu", "{t},{o},{h},{l},{c}", "no column for open, high, low, close"),
    ],
)
def test_other_tables_are_refused_for_what_they_are(tmp_path, header, row, cause):
    assert cause in refusal(write(tmp_path / "x.csv", f"{header}\n{rows(BARS, row)}"))


def test_chats_are_not_taken_for_closes(tmp_path):
    chats = '{"messages": [{"role": "user", "content": "Hello"}]}\n' * 3
    assert "closes alone" not in refusal(write(tmp_path / "x.jsonl", chats))


BEFORE, ON = np.arange(40) < 25, np.arange(40) == 25
TRADED = BARS.assign(**BARS[PRICES].mul(np.where(BEFORE, 4, 1), axis=0))


@pytest.mark.parametrize(
    ("name", "factors", "bars"),
    [
        ("adj_factor", np.where(BEFORE, 1.5, 6), TRADED),
        ("cfacpr", np.where(BEFORE, 4, 1), TRADED),
        ("AdjustmentFactor", np.where(ON, 0.25, 1), TRADED),
        ("splitFactor", np.where(ON, 4, 1), TRADED),
        ("split_ratio", np.where(ON, 4, np.nan), TRADED),
        ("adj_factor", np.where(BEFORE, 1.5, 6), BARS),  # beside prices that are adjusted already
    ],
)
def test_a_factor_is_applied_as_the_prices_show(tmp_path, name, factors, bars):
    path = saved(tmp_path, bars.assign(**{name: factors})[::-1])
    assert_same(read(path), BARS)
    assert_same(read(path, adjust=False), bars)
    assert_same(read(path, until=str(BARS.timestamp[24].date())), bars[:25])


@pytest.mark.parametrize("remark", [{"adjusted": True}, {"is_adjusted": 1}, {"split_ratio": "none yet"}])
def test_a_flag_or_a_remark_is_no_adjustment(tmp_path, remark):
    assert_same(read(saved(tmp_path, BARS[:8].assign(**remark))), BARS[:8])


@pytest.mark.parametrize("factors", [np.where(BEFORE, 2, 2.04), np.where(BEFORE, 1.02, 1)])
def test_a_dividends_factor_lowers_the_prices_before_it(tmp_path, factors):
    found = read(saved(tmp_path, BARS.assign(k=factors)), columns={"adj_factor": "k"})
    assert found.close.to_numpy() == pytest.approx(BARS.close / np.where(BEFORE, 1.02, 1), rel=1e-5)


@pytest.mark.parametrize(
    "day",
    ["{y}/{t:%m/%d}", "{y}年{t.month}月{t.day}日", "民國{y}年{t:%m}月{t:%d}日", "{y:03}{t:%m%d}", "{t:%d/%m}/{b}"],
)
@pytest.mark.parametrize("start", ["2024-02-05", "2010-12-20"])
def test_years_of_other_eras(tmp_path, day, start):
    bars = made_up(20, start=start)
    days = [day.format(t=t, y=t.year - 1911, b=t.year + 543) for t in bars.timestamp]
    assert_same(read(saved(tmp_path, bars.assign(timestamp=days))), bars)


def test_a_note_does_not_stop_a_folder_and_a_broken_table_does(tmp_path):
    write(tmp_path / "A.txt", as_csv(BARS[:1]))
    notes = {
        "SOURCE.txt": "Downloaded on 2024-03-01 at 10:30:05.\nColumns: date, open, high, low, close\n",
        "ABOUT": "Each row reads like this one:\n\n2024-01-02,1,2,1,2,100\n\nPrices are in dollars.\n",
    }
    for name, text in notes.items():
        write(tmp_path / name, text)
    assert set(inspected(tmp_path)["passed_over"]) == set(notes)
    write(tmp_path / "B.txt", as_csv(BARS).replace("2024-02-09", "soon"))
    assert refusal(tmp_path).startswith("B.txt, line 6")
