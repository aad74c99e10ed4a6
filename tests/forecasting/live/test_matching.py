import numpy as np
import pandas as pd
import pytest

from stagetune import InputError
from stagetune.training.forecasting.commands.tables.matching import matched
from stagetune.training.forecasting.commands.tables.reading import read_tables
from stagetune.training.forecasting.data.bars import CachedBars, writing_bars
from stagetune.training.forecasting.data.clock import Clock
from stagetune.training.forecasting.reading.settings import FIELDS, Reading
from tests.forecasting.made_up import walk

DAILY = {symbol: walk(300, seed) for seed, symbol in enumerate("ABCD")}
MINUTES = {s: f.assign(timestamp=pd.date_range("2024-03-09", periods=300, freq="5min")) for s, f in DAILY.items()}


def forecasts(frames=DAILY, rows=slice(100, 200)):
    tables = [frame[rows].assign(symbol=symbol) for symbol, frame in frames.items()]
    table = pd.concat(tables, ignore_index=True).rename(columns={"timestamp": "origin", "close": "last_close"})
    return table[["symbol", "origin", "last_close"]].assign(step=1, close_q50=table["last_close"])


def shifted(bars, symbols="ABCD"):
    return {s: frame.assign(close=frame["close"].shift(-bars)) if s in symbols else frame for s, frame in DAILY.items()}


def restated(table):
    """A dividend every month, and prices in cents."""
    return table.assign(last_close=(table["last_close"] * 2 * 1.01 ** table["origin"].dt.month).round(2))


@pytest.fixture
def match(tmp_path):
    def run(table, frames=DAILY, zone=None):
        with writing_bars(tmp_path) as writer:
            for symbol, frame in frames.items():
                writer.add(symbol, frame.timestamp.to_numpy(), frame.reindex(columns=FIELDS, fill_value=0).to_numpy())
            writer.clocks = dict.fromkeys(frames, Clock(zone)) if zone else {}
        return matched(read_tables([table], Reading(), signals=True), CachedBars(tmp_path))

    return run


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (forecasts(shifted(1)), "1 bar later fits better, in \\d+ of 400.*seen the future"),
        (forecasts(shifted(-1)), "1 bar earlier"),
        (forecasts(shifted(5)), "5 bars later"),
        (restated(forecasts(shifted(1))), "1 bar later"),
        (forecasts(shifted(2, "C")), "2 bars later.* C at"),
        (forecasts(shifted(1), slice(150, 151)), "1 bar later"),
        (forecasts({"A": shifted(1)["A"]}, slice(150, 151)), "1 bar later"),
        (pd.concat([forecasts(), forecasts(shifted(1), slice(200, 204))]), "1 bar later"),
        (forecasts(DAILY | {"A": DAILY["B"]}), "the close of B at that time"),
    ],
)
def test_a_table_that_fits_other_bars_is_refused(match, table, message):
    with pytest.raises(InputError, match=message):
        match(table)


@pytest.mark.parametrize("rows", [slice(100, 200), slice(100, 112), slice(150, 151)])
def test_restated_corrected_and_other_vendors_prices_are_no_misfit(match, rows):
    table = forecasts(rows=rows)
    noise = np.random.default_rng(0).normal(1, 0.002, len(table))
    stale = table["last_close"].mask(table.index == 0, DAILY["A"]["close"][rows.start - 1])
    for lasts in (restated(table)["last_close"], table["last_close"] * noise, stale, 100.0):
        assert list(match(table.assign(last_close=lasts))["origin"]) == list(table["origin"])


@pytest.mark.parametrize("as_text", [False, True])
def test_origins_are_instants(match, as_text):
    table = forecasts(MINUTES)
    elsewhere = table["origin"].dt.tz_localize("Asia/Tokyo").dt.tz_convert("America/New_York")
    moved = table.assign(origin=elsewhere.astype(str) if as_text else elsewhere)
    assert list(match(moved, MINUTES, "Asia/Tokyo")["origin"]) == list(table["origin"])


def test_clocks_that_cannot_be_compared_are_refused(match):
    table = forecasts(MINUTES, slice(120, 220))
    in_utc = table.assign(origin=(table["origin"] - pd.Timedelta(hours=9)).dt.tz_localize("UTC"))
    with pytest.raises(InputError, match=r"(?s)9 hours later fits better.*data\.timezone"):
        match(in_utc, MINUTES)
    with pytest.raises(InputError, match="have a time zone and the bars of A have none"):
        match(in_utc[["symbol", "origin"]].assign(signal=1), MINUTES)


def test_a_date_names_its_days_bar_unless_that_is_of_the_day_before(match):
    table = forecasts()[["symbol", "origin"]].assign(signal=1)
    for hours, moved in ((16, 16), (30, 0)):
        frames = {s: frame.assign(timestamp=frame.timestamp + pd.Timedelta(hours=hours)) for s, frame in DAILY.items()}
        assert list(match(table, frames)["origin"]) == list(table["origin"] + pd.Timedelta(hours=moved))


def test_crossed_quantiles_are_refused_with_their_row(tmp_path):
    header = "symbol,origin,step,last_close,close_q95,close_q50,close_q05"
    (file := tmp_path / "f.csv").write_text(f"{header}\nA,2024-01-01,1,10,10,10,10\nA,2024-01-02,1,10,10.5,11,9\n")
    with pytest.raises(InputError, match=r"line 3.*crossed: close_q50 is above close_q95"):
        read_tables([str(file)], Reading())


def test_each_file_keeps_its_name_and_columns(tmp_path):
    forecasts().assign(close_q95=1e6, timestamp="soon").to_csv(tmp_path / "a.csv")
    forecasts().assign(timestamp="2025-01-31").to_parquet(tmp_path / "b.parquet")
    tables = read_tables([str(tmp_path)], Reading())
    assert [("close_q95" in table, str(table["expected"][0])) for table in tables.values()] == [
        (True, "NaT"),
        (False, "2025-01-31 00:00:00"),
    ]
    assert len(read_tables([forecasts(), forecasts()], Reading())) == 2


def test_one_days_file_from_bars_that_were_stamped_on_the_evening_before(match):
    table = forecasts(rows=slice(150, 151))
    assert list(match(table.assign(origin=table["origin"] - pd.Timedelta(hours=9)))["origin"]) == list(table["origin"])
