"""An unexplained jump is neither learnt from nor scored across."""

import numpy as np
import pytest

import stagetune
from stagetune import InputError
from stagetune.training.forecasting.data.newest import index_newest
from stagetune.training.forecasting.data.origins import choose_origins
from stagetune.training.forecasting.data.windows import Windows
from stagetune.training.forecasting.model.volatility import Volatility
from tests.forecasting.data.support import DAYS, Built
from tests.forecasting.made_up import cached, walk

JUMPS = [300, 850, 950]  # one in each split
PRICES = ["open", "high", "low", "close"]


def halving_at(rows):
    def edit(values):
        for row in rows:
            values[row:, :4] /= 2

    return edit


def crosses(first, last):
    return any(((first < jump) & (jump <= last)).any() for jump in JUMPS)


def test_windows_origins_and_refits_leave_out_what_crosses_one_and_count_it(tmp_path):
    settings = {"lookback": 16, "horizon": 4}
    whole, built = (Built(tmp_path / str(len(rows)), [DAYS], halving_at(rows), **settings) for rows in ([], JUMPS))
    for split in ("train", "validation", "test"):
        rows = built.rows(split)[21]
        assert not crosses(rows[:, 0], rows[:, -1])
        assert len(rows) == len(whole.rows(split)[21]) - 20
    (warning,) = built.warnings
    assert "S0 at 2020-10-27" in warning
    assert "20 train, 20 validation, 20 test" in warning

    for split in ("validation", "test"):
        origins = choose_origins(built.bars, built.folder, split, 1000).histories
        origins = origins.rows + built.bars.offsets[list(map(built.bars.symbols.index, origins.symbols))]
        assert len(origins) == 76
        assert not crosses(origins - 16, origins + 4)

    assert index_newest(built.bars, built.index, built.index.periods["train"].last, 1, None, tmp_path / "newest")
    windows = Windows(built.bars, tmp_path / "newest", "train")
    rows = windows.rows(windows.buckets[0], np.arange(windows.buckets[0].size))
    assert not crosses(rows[:, 0], rows[:, -1])
    assert rows.max() == 999


def test_a_split_that_has_nothing_but_jumps_says_so(tmp_path):
    with pytest.raises(InputError, match="every window of the test split crosses an unexplained jump"):
        Built(tmp_path, [DAYS], halving_at(range(890, 1000, 15)), lookback=16, horizon=4)


def split_at(bars, row, ratio):
    bars = bars.astype({"volume": float})
    bars.loc[: row - 1, PRICES] *= ratio
    bars.loc[: row - 1, "volume"] /= ratio
    return bars


def test_the_size_of_a_jump_does_not_reach_the_volatility_model(tmp_path):
    def fitted(ratio):
        (tmp_path / str(ratio)).mkdir()
        bars = cached(tmp_path / str(ratio), {"AAA": split_at(walk(400), 200, ratio)})
        return Volatility.fit(bars, 2, bars.times[-1].item())

    assert fitted(2) == fitted(16)


@pytest.mark.parametrize(("row", "flags"), [(100, ""), (295, "split"), (299, "split")])
def test_predict_takes_a_jump_out_of_the_history(small_model, row, flags):
    model, bars = stagetune.load(small_model), walk(300)
    plain, split = model.predict(bars), model.predict(split_at(bars, row, 4))
    assert split["flags"][0] == flags
    for column in ("close_q05", "close_q95", "volume"):
        assert split[column].tolist() == pytest.approx(plain[column].tolist())
