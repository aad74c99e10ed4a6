"""Jumps, bad prints, and what `data.jumps` makes of them."""

import json

import numpy as np
import pandas as pd
import pytest

from stagetune.training.forecasting.data.bars import CachedBars, writing_bars
from stagetune.training.forecasting.data.jumps import find_breaks
from stagetune.training.forecasting.reading.settings import FIELDS, PRICES
from tests.forecasting.reading.support import as_csv, assert_same, made_up, read, repairs, write

BARS = made_up(60).assign(amount=0.0)
ALL = list(PRICES)


def scaled(*changes):
    bars = BARS.copy()
    for rows, columns, factor in changes:
        bars.loc[rows, columns] *= factor
    return bars


@pytest.mark.parametrize(
    ("changes", "jumps", "bad_prints"),
    [
        ([], [], []),
        ([(slice(30, None), ALL, 10)], [30], []),
        ([(slice(30, 31), ALL, 0.5)], [30, 32], []),
        ([(30, ALL, 100)], [], [30]),
        ([(30, ALL, 0.6)], [], [30]),
        ([(30, ["open", "low"], 1e-5)], [], [30]),
        ([(30, ["close"], 2)], [], [30]),
        ([(30, ["close"], 10), (31, ["open"], 10)], [], [30, 31]),  # the next bar opens at the last close
        ([(30, ALL, 10), (32, ALL, 10)], [], [30, 32]),
        ([(10, ALL, 10), (slice(30, None), ALL, 0.5)], [30], [10]),
        ([(30, ["high"], 10)], [], []),
        ([(30, ["close"], 0.2), (slice(31, None), ALL, 0.2)], [], []),  # a crash within a bar
        ([(59, ALL, 10)], [59], []),
        ([(59, ["close"], 100)], [], [59]),
        ([(0, ["open"], 0.01)], [], [0]),
        ([(slice(30, None), ALL, -1)], [], []),
        ([(slice(10, 11), ALL, -1), (slice(30, None), ALL, 0.5)], [], []),  # a spread
        ([(10, ALL, -1), (slice(30, None), ALL, 0.5)], [30], []),  # a slip
    ],
)
def test_a_bad_print_comes_straight_back_and_a_jump_stays(changes, jumps, bad_prints):
    found = find_breaks(scaled(*changes)[list(FIELDS)].to_numpy())
    assert (found.jumps.tolist(), found.bad_prints.tolist()) == (jumps, bad_prints)


def test_splits_are_adjusted_and_real_moves_kept(tmp_path):
    traded = scaled((slice(0, 19), ALL, 2), (slice(0, 39), ALL, 4), (50, ALL, 8), (slice(40, 40), ["open"], 1.01))
    path = write(tmp_path / "x.csv", as_csv(traded))
    found = read(path, jumps="splits")
    assert_same(found, scaled((50, ALL, 8), (40, ["open"], 1.01)), ["open", "close"])
    assert (found.volume / BARS.volume).tolist() == [8] * 20 + [4] * 20 + [1] * 20
    assert_same(read(path, jumps="real"), traded, ["open", "close"])
    assert [read(path, jumps=jumps).attrs["adjusted"] for jumps in ("ask", "splits", "real")] == [False, True, False]
    counts = [repairs(path, jumps=jumps) for jumps in ("ask", "splits", "real")]
    assert [(each.get("likely_splits"), each.get("splits"), each["bad_prints"]) for each in counts] == [
        (2, None, 1),
        (None, 2, 1),
        (None, None, 1),
    ]


def test_a_split_after_until_changes_nothing(tmp_path):
    path = write(tmp_path / "x.csv", as_csv(scaled((slice(40, None), ALL, 0.5))))
    assert_same(read(path, jumps="splits", until=str(BARS.timestamp[39].date())), BARS[:40])


@pytest.mark.parametrize(("setting", "jumps"), [("ask", [90]), ("real", []), (None, [90])])
def test_cached_bars_give_their_breaks_by_row(tmp_path, setting, jumps):
    with writing_bars(tmp_path, setting or "ask") as writer:
        for symbol, bars in {"A": scaled((7, ALL, 9)), "B": scaled((slice(0, 29), ALL, 5))}.items():
            writer.add(symbol, bars.timestamp.to_numpy(), bars[list(FIELDS)].to_numpy())
    if setting is None:  # as the first release wrote it
        (tmp_path / "symbols.json").write_text(json.dumps({"symbols": ["A", "B"], "offsets": [0, 60, 120]}))
    cached = CachedBars(tmp_path)
    assert (cached.jumps.tolist(), cached["A"].breaks.bad_prints.tolist()) == (jumps, [7])
    assert ([series.clock for series in cached], cached.adjusted) == ([None, None], False)


def zoned(symbol, zone):
    bars = made_up(40, "B", "2024-02-20 10:00").assign(symbol=symbol)
    return bars.assign(timestamp=bars.timestamp.dt.tz_localize(zone))


def assert_instants(found, frames):
    for bars in frames:
        clock = found.attrs["clocks"][bars.symbol[0]]
        local = found.timestamp[found.symbol == bars.symbol[0]].to_numpy()
        instants = bars.timestamp.dt.tz_convert(None).to_numpy()
        assert np.array_equal(clock.to_utc(local), instants)
        assert np.array_equal(clock.from_utc(instants), local)


@pytest.mark.parametrize("timezone", [None, "Europe/London"])
def test_each_symbols_clock_gives_back_the_instants_of_its_file(tmp_path, timezone):
    frames = [zoned("NY", "America/New_York"), zoned("TOKYO", "Asia/Tokyo"), zoned("COIN", "UTC")]
    long = pd.concat(bars.assign(timestamp=bars.timestamp.astype(str)) for bars in frames)
    write(tmp_path / "long.csv", long.sample(frac=1, random_state=0).to_csv(index=False))
    for bars in frames:
        write(tmp_path / f"halves/{bars.symbol[0]}-a.csv", bars[:10].to_csv(index=False))
        write(tmp_path / f"halves/{bars.symbol[0]}-b.parquet", bars[10:].to_parquet())
        write(tmp_path / f"typed/{bars.symbol[0]}.parquet", bars.to_parquet())
    for name in ("long.csv", "halves", "typed"):
        assert_instants(read(tmp_path / name, timezone=timezone), frames)


def test_epochs_are_on_the_utc_clock_and_plain_times_on_none(tmp_path):
    bars = zoned("A", "UTC")
    write(tmp_path / "A.csv", bars.assign(timestamp=bars.timestamp.astype("int64")).to_csv(index=False))
    write(tmp_path / "B.csv", as_csv(BARS))
    assert_instants(found := read(tmp_path), [bars])
    assert list(found.attrs["clocks"]) == ["A"]
