"""Files that parse and could still be misunderstood. `misread/` has one made-up file of each kind; here are others."""

import io
import json
import struct
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pydantic import ValidationError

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

MISREAD = Path(__file__).with_name("misread")
EXPECTED = json.loads((MISREAD / "expected.json").read_text())
FOUND = {  # name: (columns, repairs, symbols if they are not the file's name)
    "alpha_vantage_adjusted.csv": ({"amount": None}, {}),
    "ccxt_dump.json": ({}, {}),
    "dukascopy_flat_saturday.csv": ({}, {"filler_bars": 24}),
    "freqtrade_futures": ({}, {"zero_bars": 20}, "AAA_USDT_USDT-1h-futures"),
    "futures_night_trading_day.csv": ({}, {"night_bars": 20}),
    "fxcm.csv": ({"close": "bidclose", "volume": "tickqty"}, {}),
    "last_close_100x.csv": ({}, {"spikes": 1, "bad_prints": 1}),
    "nse_full_bhavdata.csv": ({"volume": "TTL_TRD_QNTY", "amount": "TURNOVER_LACS"}, {}, "ACME"),
    "nse_two_series.csv": ({}, {}, "ACME EQ", "ACME N1", "BETA EQ"),
    "polygon_grouped.csv": ({"symbol": "T"}, {}, "AAA", "BBB"),
    "suspended_zero_bars.csv": ({}, {"zero_bars": 2, "gaps": 1}),
    "upbit.csv": ({"timestamp": "candle_date_time_utc", "close": "trade_price"}, {}),
    "utc_after_dst.csv": ({}, {}),
    "yahoo_daily_live_row_same_day.csv": ({}, {"live_rows": 1}),
    "yahoo_monthly_live_row.csv": ({}, {"live_rows": 1}),
    "yfinance_two_rows_ticker.csv": ({}, {}, "AAA.NS"),
}
PRICES = ["open", "high", "low", "close"]
DAILY, HOURLY = made_up(60), made_up(300, "h")
RANDOM = np.random.default_rng(0).uniform(0.05, 0.95, 300)


def saved(tmp_path, bars, name="x.csv"):
    return write(tmp_path / name, bars.to_csv(index=False))


def columns_of(path, **settings):
    return inspected(path, **settings)["layouts"][0]["columns"]


def idle(bars, where):
    """These bars repeat the close before them, with no volume."""
    bars = bars.assign(close=bars.close.mask(where).ffill().bfill(), volume=bars.volume.mask(where, 0))
    return bars.assign(**{name: bars[name].mask(where, bars.close) for name in PRICES[:3]})


@pytest.mark.parametrize("name", EXPECTED)
def test_a_file_once_misread_gives_its_right_values(name):
    document = inspected(MISREAD / name)
    series, (columns, counts, *symbols) = document["series"][0], FOUND[name]
    for key, value in EXPECTED[name].items():
        end, _, field = key.partition("_")
        expected = value[:19].replace(" ", "T") if field == "timestamp" else value
        found = series[end][field] if field else series["rows"]
        assert (found[: len(expected)] if field == "timestamp" else found) == expected, key
    assert {role: document["layouts"][0]["columns"].get(role) for role in columns} == columns
    assert {rule: count for rule, count in document["repairs"].items() if count} == counts
    assert [each["symbol"] for each in document["series"]] == (symbols or [name.partition(".")[0]])


@pytest.mark.parametrize(
    "extra", [{"Coupon Amount": 0.0}, {"Short Amount": RANDOM[:60] * 1e6}, {"amount": (RANDOM[:60] > 0.8) * 0.25}]
)
def test_an_amount_that_is_not_worth_the_volume_goes_unused(tmp_path, extra):
    (layout,) = inspected(saved(tmp_path, DAILY.assign(**extra)))["layouts"]
    assert ("amount" not in layout["columns"], layout["unused"]) == (True, list(extra))


@pytest.mark.parametrize("unit", [1, 0.1, 1e-4, 0])
def test_an_amount_in_any_unit_is_kept(tmp_path, unit):
    """At a price of 3.16, an amount in tens is worth the volume the wrong way round."""
    bars = made_up(300, level=3.16)
    bars["amount"] = bars.volume * bars.close * unit
    assert_same(read(saved(tmp_path, bars)), bars, [*PRICES, "volume", "amount"])


def test_the_volume_is_the_column_that_the_amount_pays_for(tmp_path):
    bars = DAILY.assign(**{"Block Qty": DAILY.volume * RANDOM[:60], "Amount": DAILY.volume * DAILY.close / 1000})
    assert_same(read(saved(tmp_path, bars.rename(columns={"volume": "Papers"}))), DAILY)


def test_volume_and_amount_are_put_in_their_places(tmp_path):
    bars = HOURLY.assign(amount=(HOURLY.volume * HOURLY.close).round(2))
    crossed = bars.rename(columns={"volume": "amount", "amount": "volume"})
    assert_same(read(saved(tmp_path, crossed)), bars, list(bars))
    for part in (slice(0, 100), slice(150, 300)):
        mixed = bars.copy()
        mixed.iloc[part] = crossed[list(bars)].iloc[part]
        path = saved(tmp_path, mixed[::-1].rename(columns={"amount": "Volume USD"}))
        assert_same(read(path), bars, list(bars))
        assert repairs(path) == {"swapped_volumes": part.stop - part.start}


def test_the_time_of_the_last_trade_is_not_the_bars_time(tmp_path):
    late = pd.to_timedelta((RANDOM[:60] * 3000).round(), "s") + pd.Timedelta(hours=15)
    bars = DAILY.rename(columns={"timestamp": "date"})
    assert_same(read(saved(tmp_path, bars.assign(time=(bars.date + late).dt.time))), DAILY)
    assert_same(read(saved(tmp_path, DAILY.assign(timestamp=bars.date + late, session=bars.date))), DAILY)
    two = pd.concat(
        [bars.assign(symbol=name, timestamp=bars.date + late[::step]) for name, step in (("A", 1), ("B", -1))]
    )
    assert columns_of(saved(tmp_path, two.sort_values("date")))["timestamp"] == "date"


def test_a_role_can_be_turned_off(tmp_path):
    path = saved(tmp_path, DAILY.assign(amount=DAILY.volume * 1500, name="Acme"))
    assert list(columns_of(path, columns={"amount": "none", "symbol": None})) == ["timestamp", *PRICES, "volume"]
    assert not read(path, columns={"volume": "none"}).volume.any()
    with pytest.raises(ValidationError, match="close cannot be turned off"):
        read(path, columns={"close": "none"})


def test_a_close_that_is_outside_most_bars_is_refused():
    message = refusal(MISREAD / "alpha_vantage_adjusted.csv", columns={"close": "adjusted_close"})
    assert "outside their own range" in message
    assert "data.adjust" in message


def test_instruments_are_told_apart_only_where_they_trade_at_once(tmp_path):
    other = made_up(60, level=90, seed=1)
    near, far = (bars.assign(symbol="CL", exchange="NYM", expiry=day) for bars, day in ((DAILY, "M4"), (other, "Z4")))
    saved(tmp_path, near, "both/a.csv")
    saved(tmp_path, far[:3], "both/b.parquet.csv")
    found = read(tmp_path / "both")
    assert found.groupby("symbol").size().to_dict() == {"CL M4": 60, "CL Z4": 3}
    moved = DAILY.assign(symbol="ACME", series=["EQ"] * 20 + ["BE"] * 20 + ["EQ"] * 20)
    assert_same(found := read(saved(tmp_path, moved)), DAILY)
    assert set(found.symbol) == {"ACME"}


def test_mark_prices_and_funding_rates_are_passed_over_but_an_index_is_not(tmp_path):
    silent = HOURLY.assign(volume=0)
    saved(tmp_path, HOURLY, "klines/ETHUSDT.csv")
    saved(tmp_path, silent, "markPriceKlines/ETHUSDT.csv")
    saved(tmp_path, silent.assign(**dict.fromkeys(PRICES, 0.0001)), "ETHUSDT_funding_rate.csv")
    saved(tmp_path, silent, "NIFTY_index.csv")
    saved(tmp_path, HOURLY, "MARK.csv")
    document = inspected(tmp_path)
    assert set(document["passed_over"]) == {"markPriceKlines/ETHUSDT.csv", "ETHUSDT_funding_rate.csv"}
    assert [series["symbol"] for series in document["series"]] == ["ETHUSDT", "MARK", "NIFTY_index"]


def test_a_suspended_day_that_keeps_its_close_is_dropped(tmp_path):
    bars = DAILY.copy()
    bars.loc[7, ["open", "high", "low", "volume"]] = 0
    assert_same(read(path := saved(tmp_path, bars)), DAILY.drop(7))
    assert repairs(path) == {"zero_bars": 1}


@pytest.mark.parametrize("has_volume", [True, False])
@pytest.mark.parametrize(
    ("bars", "is_closed"),
    [
        (made_up(70, "D"), lambda times: times.day_of_week > 4),
        (HOURLY, lambda times: (times.hour < 9) | (times.hour > 16)),
        (made_up(128, "h"), lambda times: (times.day_of_week > 4) | (times.day_of_week == 4) & (times.hour > 21)),
    ],
)
def test_filler_for_a_closed_market_is_dropped(tmp_path, bars, is_closed, has_volume):
    closed = is_closed(bars.timestamp.dt)
    path = saved(tmp_path, idle(bars, closed).drop(columns=[] if has_volume else "volume"))
    assert_same(read(path), bars[~closed], ["timestamp", *PRICES])
    assert repairs(path)["filler_bars"] == closed.sum()


@pytest.mark.parametrize(
    "bars",
    [
        idle(made_up(300), RANDOM < 0.6),
        idle(made_up(300), np.arange(300) // 20 == 7),
        idle(HOURLY, RANDOM < 0.6),
        idle(made_up(300, "min"), RANDOM < 0.7),
        HOURLY.assign(volume=0.0),
        HOURLY.assign(volume=0.0, **dict.fromkeys(PRICES, HOURLY.close.round(-2))),
        DAILY.assign(**{name: (DAILY[name] - 1500).round(2) for name in PRICES}),
        made_up(60, "W-FRI").assign(timestamp=lambda bars: bars.timestamp - pd.to_timedelta(bars.index // 59, "D")),
        made_up(30, "B", "2024-01-30 05:00").assign(
            timestamp=lambda bars: bars.timestamp - pd.to_timedelta(bars.index // 29, "h")
        ),
    ],
    ids=["thin", "halted", "thin hours", "thin minutes", "index", "fixing", "spread", "good friday", "summer time"],
)
def test_thin_and_unusual_markets_keep_every_bar(tmp_path, bars):
    assert_same(read(saved(tmp_path, bars)), bars)


@pytest.mark.parametrize(
    ("step", "after"), [("W-MON", "3D"), ("h", "17min 5s"), ("h", "30min"), ("B", "1D 11h 7min"), ("QS", "20D")]
)
def test_a_live_row_is_dropped(tmp_path, step, after):
    bars = made_up(41, step)
    path = saved(tmp_path, pd.concat([bars, bars[-1:].assign(timestamp=bars.timestamp[40] + pd.Timedelta(after))]))
    assert_same(read(path), bars)
    assert repairs(path)["live_rows"] == 1


@pytest.mark.parametrize(("last", "lost"), [("volume", 8), ("close", 4), ("low", 4), ("timestamp", 1), ("symbol", 2)])
def test_a_line_cut_in_its_last_cell_is_dropped_and_a_whole_one_is_kept(tmp_path, last, lost):
    bars = made_up(19, level=164).assign(volume=16e6 + 1000 * np.arange(19), symbol="ACME")
    bars.loc[18, PRICES] = 164.25, 165.25, 163.25, 164.75
    text = bars[[*bars.columns.drop(last), last]].to_csv(index=False, date_format="%Y/%m/%d").rstrip()
    assert_same(read(write(tmp_path / "x.csv", text)), bars)
    assert_same(read(path := write(tmp_path / "x.csv", text[:-lost])), bars[:-1])
    assert repairs(path) == {"cut_lines": 1}


@pytest.mark.parametrize("step", [1, -1])
def test_a_night_that_runs_past_midnight_keeps_its_place(tmp_path, step):
    days = pd.bdate_range("2024-03-04", periods=8)
    hours = pd.to_timedelta([21, 23, 25, 9, 11, 14], "h")
    true = [(day - pd.offsets.BDay() if n < 3 else day) + hour for day in days for n, hour in enumerate(hours)]
    bars = made_up(48).assign(timestamp=true)[:-4]
    written = bars.assign(timestamp=bars.timestamp.dt.time, TradingDay=days.repeat(6)[:-4])
    assert_same(read(saved(tmp_path, written[::step].rename(columns={"timestamp": "time"}))), bars)
    assert_same(read(saved(tmp_path, bars.sample(frac=1, random_state=0))), bars)


def test_a_name_that_looks_like_a_script_or_a_hidden_file_is_judged_by_its_content(tmp_path):
    def zipped(name, content):
        with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
            archive.writestr(name, content)
        return stream.getvalue()

    text = as_csv(DAILY)
    data = {
        "600519.SH.zip": zipped("600519.SH.csv", text),
        "PTT.R": text,
        ".DJI.csv": text,
        "i.zip": zipped(".N225.csv", text),
    }
    others = {"fetch.sh": "curl -O x\n", "model.pt": zipped("data.pkl", b"\x80\x02}"), "meta.json": '[{"a": 1}]'}
    for name, content in (data | others | {".old.csv": text, ".DS_Store": "x"}).items():
        write(tmp_path / name, content)
    document = inspected(tmp_path)
    assert [series["symbol"] for series in document["series"]] == [".DJI", ".N225", "600519.SH", "PTT.R"]
    assert set(document["passed_over"]) == set(others)


@pytest.mark.parametrize(
    "text",
    [
        "Index Name,Index Date,Open Index Value,High Index Value,Low Index Value,Closing Index Value,Volume\n"
        + rows(DAILY, "Nifty 50,{t:%d-%m-%Y},{o},{h},{l},{c},{v}"),
        "EOD_TIMESTAMP,EOD_OPEN_INDEX_VAL,EOD_HIGH_INDEX_VAL,EOD_LOW_INDEX_VAL,EOD_CLOSE_INDEX_VAL,TRADED_QTY\n"
        + rows(DAILY, "{t:%d-%b-%Y},{o},{h},{l},{c},{v}"),
        "time,openmid,highmid,lowmid,closemid,volume\n" + rows(DAILY, "{t},{o},{h},{l},{c},{v}"),
        "[\n" + rows(DAILY, '[{s}000, "{o}", "{h}", "{l}", "{c}", "{v}", {s}999, "{a}"],').rstrip(",\n") + "]",
        DAILY.to_json(orient="records", date_format="iso", indent=1),
        HEADER + ",USD,USD,USD,USD,USD\n" + rows(DAILY, "{t},{o},{h},{l},{c},{v}"),
    ],
    ids=["nse index", "nse api", "run together", "json rows", "json records", "units"],
)
def test_more_headers_and_json_are_read(tmp_path, text):
    assert_same(
        found := read(write(tmp_path / "x.json", text) if text[0] == "[" else write(tmp_path / "x.csv", text)), DAILY
    )
    assert set(found.symbol) <= {"x", "Nifty 50"}


@pytest.mark.parametrize(
    "content",
    [
        b"".join(struct.pack("<5If2I", 20240201 + n, *[167394 + 97 * n] * 4, 2.6e10, 35257000, 0) for n in range(28)),
        DAILY[PRICES].to_numpy().tobytes(),
        np.random.default_rng(0).integers(1, 256, 4000, np.uint8).tobytes(),
    ],
    ids=["records", "floats", "noise"],
)
def test_a_binary_file_is_called_binary(tmp_path, content):
    assert "this is a binary file" in refusal(write(tmp_path / "sh000001.day", content))


def test_fixed_point_prices_get_a_note(tmp_path):
    assert "fixed-point" in inspected(MISREAD / "databento_fixed.csv")["doubts"][0]
    assert inspected(saved(tmp_path, DAILY.assign(**(DAILY[PRICES] * 1e4).round())))["doubts"]
    assert not inspected(saved(tmp_path, DAILY))["doubts"]


def test_a_total_row_with_a_time_and_a_json_row_with_a_blank(tmp_path):
    text = "t,o,h,l,c,v,t\n" + rows(DAILY, "A,{o},{h},{l},{c},{v},{s}") + "Total,9,9,9,9,9,1800000000\n"
    assert_same(found := read(write(tmp_path / "x.csv", text)), DAILY)
    assert set(found.symbol) == {"A"}
    text = "[[1700000000, null, 2, 1, 2, 5]" + rows(DAILY, ",[{s},{o},{h},{l},{c},{v}]") + "]"
    assert_same(read(write(tmp_path / "x.json", text)), DAILY)
