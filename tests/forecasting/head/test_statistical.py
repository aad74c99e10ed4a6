"""The statistical model of the range and the volume, on simulated bars whose seasons and persistence are known."""

import numpy as np
import pytest

from stagetune.training.forecasting.data.bars import Bars
from stagetune.training.forecasting.model.forecast import Naive
from stagetune.training.forecasting.model.quantiles import MEDIAN, QUANTILES
from stagetune.training.forecasting.model.statistical import Statistical
from stagetune.training.forecasting.model.targets import RANGE_TARGET, SIZES, TARGETS, VOLUME_TARGET
from tests.forecasting.head.support import LOOKBACK, from_rows, loss, series_of
from tests.forecasting.made_up import market

TRAINED, BARS = 3000, 5000
ROWS = np.arange(TRAINED, BARS - 8)


def fitted(frames):
    series = [series_of(*each) for each in frames.items()]
    return Statistical.fit(Bars(series), list(TARGETS), 3, series[0].times[TRAINED].item()), series


@pytest.fixture(scope="module")
def seasonal():
    """Nothing but the time of day can be forecast."""
    return fitted(market(2, BARS, shared=0))


@pytest.fixture(scope="module")
def persistent():
    return fitted(market(2, BARS, shared=0.8))


def test_it_finds_the_busy_hour_and_nothing_else(seasonal):
    model, series = seasonal
    histories = from_rows(series, ROWS)
    made, is_busy = model.forecast(histories).quantiles, histories.future.astype("M8[h]").astype(int) % 24 == 14
    ranges, volumes = (made[target][MEDIAN] for target in SIZES)
    assert [volumes[is_busy].mean(), volumes[~is_busy].mean()] == pytest.approx([1000 * np.e, 1000], rel=0.1)
    assert np.log(volumes[~is_busy]).std() < 0.08  # where the bars' own is 0.6
    truths = np.concatenate([RANGE_TARGET.values(own[:TRAINED]) for own in series])
    was_busy = np.tile(np.arange(TRAINED) % 24 == 14, len(series))
    assert ranges[~is_busy].mean() == pytest.approx(np.median(truths[~was_busy]), rel=0.05)

    def season(values, hours):  # it is a mean of logs, and all hours share one shape around it
        logs = np.log(values + RANGE_TARGET.floor_share * truths.mean())
        return logs[hours].mean() - logs[~hours].mean()

    assert 0.85 < season(ranges, is_busy) / season(truths, was_busy) < 1  # drawn a little towards none


def test_it_follows_a_persistent_level_nearly_as_well_as_the_best_filter(persistent):
    model, series = persistent
    histories = from_rows(series, ROWS, steps=1)
    medians = model.forecast(histories).quantiles[VOLUME_TARGET][MEDIAN]
    hidden = 0.8**2
    for _ in range(50):  # Kalman's variance of the factor's next value
        hidden = 0.85**2 * hidden * 0.36 / (hidden + 0.36) + 0.8**2 * (1 - 0.85**2)
    errors = np.log(histories.outcomes(VOLUME_TARGET.values) / medians)
    assert errors.std() == pytest.approx(np.sqrt(hidden + 0.36), rel=0.04)
    for target in SIZES:
        assert loss(model, histories, target) < 0.9 * loss(Naive(LOOKBACK), histories, target)


@pytest.mark.parametrize("target", SIZES, ids=lambda target: target.name)
def test_each_quantile_is_passed_as_often_as_promised_even_beyond_the_horizon(persistent, target):
    model, series = persistent
    histories = from_rows(series, ROWS, steps=5)
    shares = 100 * (histories.outcomes(target.values) < model.forecast(histories).quantiles[target]).mean((1, 2))
    assert shares == pytest.approx(QUANTILES, abs=3)
    assert shares[[0, -1]] == pytest.approx([1, 99], abs=0.7)


def test_a_calm_symbol_and_a_rough_one_each_get_a_band_that_holds():
    frames = market(2, BARS, shared=0)
    frames["S1"]["volume"] = 1000 * (frames["S1"].volume / 1000) ** 0.3
    model, series = fitted(frames)
    for own in series:
        histories = from_rows([own], ROWS)
        _, low, *_, high, _ = model.forecast(histories).quantiles[VOLUME_TARGET]
        outcomes = histories.outcomes(VOLUME_TARGET.values)
        assert np.mean((low <= outcomes) & (outcomes <= high)) == pytest.approx(0.9, abs=0.03)


def test_later_bars_do_not_reach_the_fit(seasonal):
    frames = market(2, BARS, shared=0)
    for frame in frames.values():
        frame.loc[TRAINED + 1 :, ["high", "volume"]] *= 1.02
    model, _ = fitted(frames)
    assert model.volatility == seasonal[0].volatility
    assert all(model.sizes[name].model_dump() == own.model_dump() for name, own in seasonal[0].sizes.items())


def test_bars_below_zero_have_no_range_and_teach_nothing_of_it():
    frames = market(2, BARS, shared=0)
    frames["S1"].loc[np.arange(BARS) % 400 > 50, ["open", "high", "low", "close"]] -= 2 * frames["S1"].high.max()
    model, series = fitted(frames)
    histories = from_rows(series[:1], ROWS)
    made, came = model.forecast(histories).quantiles[RANGE_TARGET], histories.outcomes(RANGE_TARGET.values)
    assert np.mean((made[MEDIAN - 1] < came) & (came < made[MEDIAN + 1])) == pytest.approx(0.5, abs=0.04)
