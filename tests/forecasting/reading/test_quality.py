"""Each rule counts what it should, does what it says, and leaves clean data alone."""

import numpy as np
import pandas as pd
import pytest

from tests.forecasting.reading.support import as_csv, assert_same, made_up, read, refusal, repairs, write

BARS = made_up(60)


def saved(tmp_path, bars):
    return write(tmp_path / "x.csv", bars.to_csv(index=False))


def changed(row, **values):
    bars = BARS.copy()
    bars.loc[row, list(values)] = list(values.values())
    return bars


def sessions(days=20):
    """Half-hourly, with a lunch break."""
    bars = made_up(48 * days, "30min")
    return bars[(bars.timestamp.dt.day_of_week < 5) & bars.timestamp.dt.hour.isin([9, 10, 11, 13, 14])]


@pytest.mark.parametrize("bars", [BARS, sessions(), made_up(40, "W"), made_up(40, "ME"), made_up(99, "h")])
def test_clean_bars_need_no_repair(tmp_path, bars):
    assert repairs(saved(tmp_path, bars)) == {}


def test_the_last_of_a_repeated_time_is_kept(tmp_path):
    corrected = changed(7, volume=1.0)
    path = saved(tmp_path, pd.concat([BARS[::-1], corrected[7:9], changed(9, close=np.nan)[9:10]]))
    assert_same(read(path), corrected)
    assert repairs(path) == {"duplicate_timestamps": 2, "blank_cells": 1}


def test_a_lost_time_of_day_is_not_taken_for_duplicates(tmp_path):
    bars = made_up(99, "h")
    assert "several series are being read as one" in refusal(
        saved(tmp_path, bars.assign(timestamp=bars.timestamp.dt.date))
    )


@pytest.mark.parametrize("column", ["timestamp", "open", "close"])
def test_a_bar_with_a_blank_is_dropped_and_nothing_is_filled(tmp_path, column):
    path = saved(tmp_path, changed(7, **{column: None}))
    assert_same(read(path), BARS.drop(7))
    assert repairs(path) == {"blank_cells": 1}


def test_a_blank_volume_is_zero(tmp_path):
    path = saved(tmp_path, changed(7, volume=None))
    assert_same(read(path), changed(7, volume=0))
    assert repairs(path) == {"blank_volumes": 1}


def test_a_high_below_the_low_is_swapped(tmp_path):
    path = saved(tmp_path, changed(7, high=BARS.low[7], low=BARS.high[7]))
    assert_same(read(path), BARS)
    assert repairs(path) == {"high_below_low": 1}


def split(ratio):
    bars = BARS.copy()
    bars.loc[30:, ["open", "high", "low", "close"]] /= ratio
    return bars


@pytest.mark.parametrize(
    ("bars", "counts"),
    [
        (changed(7, close=BARS.high[7] + 1), {"outside_high_low": 1}),
        (changed(7, low=-0.35), {"non_positive_prices": 1}),
        (split(2), {"likely_splits": 1}),
        (split(0.125), {"likely_splits": 1}),
        (BARS.drop(range(10, 16)), {"gaps": 1}),
        (made_up(60, "D").drop([10, 30]), {"gaps": 2}),
        (made_up(99, "h").drop([10, 11, 50]), {"gaps": 2}),
        (sessions().drop(20), {"gaps": 1}),
    ],
)
def test_what_is_only_counted_is_kept_as_it_is(tmp_path, bars, counts):
    path = saved(tmp_path, bars)
    assert_same(read(path), bars)
    assert repairs(path) == counts


def test_mixed_bar_sizes_are_counted_within_and_between_symbols(tmp_path):
    hourly = made_up(200, "h", BARS.timestamp[59] + pd.Timedelta("1h"), BARS.close[59])
    assert repairs(saved(tmp_path, pd.concat([BARS, hourly]))) == {"mixed_bar_sizes": 59}
    write(tmp_path / "two/A.csv", as_csv(BARS))
    write(tmp_path / "two/B.csv", as_csv(hourly))
    assert repairs(tmp_path / "two") == {"mixed_bar_sizes": 60}


def test_daily_bars_are_not_merged_into_the_same_symbols_hours(tmp_path):
    hourly = made_up(500, "h")
    write(tmp_path / "hours.csv", hourly.assign(symbol="A").to_csv(index=False))
    write(tmp_path / "days.csv", BARS.assign(symbol="A").to_csv(index=False))
    assert_same(read(tmp_path), hourly)
    assert repairs(tmp_path) == {"mixed_bar_sizes": 60}


@pytest.mark.parametrize("overlap", [1, 15, 25])
def test_a_day_is_one_bar_however_each_file_stamps_it(tmp_path, overlap):
    bars = made_up(40)
    update = bars[25 - overlap :]
    write(tmp_path / "A.csv", as_csv(bars[:25].assign(volume=1.0)))
    write(tmp_path / "A (1).csv", as_csv(update.assign(timestamp=update.timestamp + pd.Timedelta(hours=16))))
    found = read(tmp_path)
    assert found.timestamp.dt.date.tolist() == bars.timestamp.dt.date.tolist()
    assert found.volume[25 - overlap :].tolist() == update.volume.tolist()  # the later download wins
    assert repairs(tmp_path)["duplicate_timestamps"] == overlap
