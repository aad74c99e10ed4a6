import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.data.origins import choose_origins
from tests.forecasting.data.support import DAYS, Built


@settings(derandomize=True, max_examples=30, deadline=None, database=None)
@given(
    spans=st.lists(st.tuples(st.integers(0, 150), st.integers(1, 200), st.integers(1, 3)), max_size=4),
    lookbacks=st.lists(st.integers(2, 60), min_size=1, max_size=3),
    horizon=st.integers(1, 8),
    test=st.sampled_from([0, 0.15, "auto", "20d", "2020-06-20"]),
)
def test_the_index_holds_exactly_the_windows_that_are_allowed(tmp_path_factory, spans, lookbacks, horizon, test):
    times = [DAYS[:200], *(DAYS[:200][first : first + count : stride] for first, count, stride in spans)]
    assume(all(len(own) for own in times))
    built = Built(tmp_path_factory.mktemp("built"), times, lookback=lookbacks, horizon=horizon, split={"test": test})
    symbol_of = np.repeat(np.arange(len(times)), [len(own) for own in times])
    periods = list(built.index.periods.values())
    assert [period.first for period in periods[1:]] == [period.last + pd.Timedelta(days=1) for period in periods[:-1]]
    for split, period in built.index.periods.items():
        inside = (built.bars.times >= np.datetime64(period.first)) & (built.bars.times <= np.datetime64(period.last))
        for lookback in set(lookbacks):
            length = lookback + horizon + 1
            every = np.lib.stride_tricks.sliding_window_view(np.arange(len(symbol_of)), length)
            allowed = (symbol_of[every[:, 0]] == symbol_of[every[:, -1]]) & inside[every[:, lookback:]].all(1)
            np.testing.assert_array_equal(built.rows(split)[length], every[allowed])


@pytest.mark.parametrize(
    ("data", "starts"),
    [
        ({}, (800, 900)),
        ({"horizon": 2}, (880, 940)),
        ({"split": {"validation": 0.2, "test": "25%"}}, (550, 750)),
        ({"split": {"validation": "4w", "test": "90d"}}, (882, 910)),
        ({"split": {"validation": "2021-01-01", "test": "2022-01-01"}}, (366, 731)),
    ],
)
def test_splits_start_where_they_are_told_to(tmp_path, data, starts):
    periods = Built(tmp_path, [DAYS, DAYS[300:950]], **data).index.periods
    assert (periods["validation"].first, periods["test"].first) == tuple(DAYS[list(starts)].tolist())


def test_symbols_on_different_clocks_still_get_thirty_horizons_and_whole_blocks(tmp_path):
    built = Built(tmp_path, [DAYS + np.timedelta64(hour, "h") for hour in (0, 8, 16)], horizon=2)
    assert built.index.periods["test"].bars == 3 * 30 * 2
    assert choose_origins(built.bars, built.folder, "test", 100).reach == 3 * 2


def test_a_short_history_goes_to_the_shorter_bucket_and_a_shorter_one_is_named(tmp_path):
    built = Built(tmp_path, [DAYS, DAYS[740:], DAYS[790:]], lookback=[20, 200, 5000], horizon=5)
    symbols = {
        n: set(np.searchsorted(built.bars.offsets, r[:, 0], "right") - 1) for n, r in built.rows("train").items()
    }
    assert symbols == {26: {0, 1}, 206: {0}}
    assert "lookback of 5000" in built.warnings[0]
    assert "under 26 bars before 2022-03-11: S2." in built.warnings[1]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (
            {"lookback": 900},
            r"train split .*at most 800 bars in it, and needs 911.*\nFix: set data.lookback to at most 789",
        ),
        ({"split": {"validation": "5d"}}, r"data.split.validation: .*at most 5 bars in it, and needs 11"),
        ({"split": {"test": "2030-01-01"}}, r"data.split.test: .*2020-01-01 to 2022-09-26\nFix: make data.split.test"),
        ({"split": {"test": "99999y"}}, r"the train split has no window"),
    ],
)
def test_an_empty_split_is_refused_with_the_numbers_and_a_fix(tmp_path, data, message):
    with pytest.raises(InputError, match=message):
        Built(tmp_path, [DAYS], **data)


def test_origins_cover_the_split_and_avoid_prices_without_returns(tmp_path):
    def dip(values):
        values[950, 3] = -1

    built = Built(tmp_path, [DAYS] * 30, dip, lookback=10, horizon=5)
    origins = choose_origins(built.bars, built.folder, "test", 400)
    origins = origins.histories
    days, counts = np.unique(origins.rows, return_counts=True)
    assert (len(set(zip(origins.symbols, origins.rows, strict=True))), set(counts)) == (400, {10})
    assert days[0] >= 900 and days[-1] <= 994 and np.sort(np.diff([899, *days, 995]))[-2] <= 3
    assert not ((days >= 945) & (days < 960)).any()
    assert len(set(origins.symbols)) == 30


def test_a_split_without_any_returns_is_refused(tmp_path):
    with pytest.raises(InputError, match="closes that are above zero"):
        Built(tmp_path, [DAYS], lambda values: np.negative(values, out=values))


def test_next_weeks_origins_are_this_weeks_and_the_new_dates(tmp_path):
    weeks = []
    for end, symbols in ((990, 29), (997, 30)):
        built = Built(tmp_path / str(end), [DAYS[:end]] * symbols, horizon=5, split={"validation": 0.1, "test": "200d"})
        origins = choose_origins(built.bars, built.folder, "test", 400)
        weeks.append(set(zip(origins.histories.symbols, origins.histories.origins, strict=True)))
    assert len(weeks[0] & weeks[1]) >= 360
