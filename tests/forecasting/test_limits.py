"""Sizes that could never finish are refused before any work, and the others cost what the data does."""

import pandas as pd
import pytest

import stagetune
from stagetune import InputError
from stagetune.training.config.grid import trials_of
from stagetune.training.forecasting.commands.replay.timeline import Timeline
from stagetune.training.forecasting.reading.settings import Reading
from tests.forecasting.made_up import cached, walk
from tests.support.runs import plan_of

HUGE = 10**9


@pytest.mark.parametrize(
    ("overrides", "words"),
    [
        ([f"data.horizon={HUGE}"], "data.horizon.*10,?000"),
        ([f"data.lookback={10**30}"], "data.lookback.*100,000"),
        ([f"data.lookback={list(range(2, 100))}"], "data.lookback.*20 lookbacks"),
        ([f"validate.paths={HUGE}"], "validate.paths.*100,?000"),
        ([f"validate.origins={HUGE}"], "validate.origins.*1,?000,?000"),
        (["validate.paths=90000", "data.horizon=900"], r"data.horizon \(900\) is 81,000,000 bars"),
        (["validate.paths=9000", "validate.origins=90000"], r"validate.origins \(90,000\) times"),
    ],
)
def test_a_config_past_the_limits(small_run, overrides, words):
    with pytest.raises(InputError, match=f"(?s){words}"):
        plan_of(small_run[0], *overrides)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"horizon": 10**8}, "horizon.*10,?000"),
        ({"paths": HUGE}, "paths.*100,?000"),
        ({"paths": 90_000, "horizon": 9000}, "810,000,000 bars, and the limit is 5,000,000"),
        ({"paths": 4000, "horizon": 1000, "return_paths": True}, r"symbols \(6\) times"),
        ({"at": pd.date_range("2025-01-01", periods=20_000, freq="h")}, "lists 20,000 times"),
    ],
)
def test_a_forecast_past_the_limits(small_model, options, words):
    bars = pd.concat([walk(30, seed).assign(symbol=f"S{seed}") for seed in range(6)])
    with pytest.raises(InputError, match=words):
        stagetune.load(small_model).predict(bars, **options)


def test_a_replay_looks_at_a_few_dates_for_each_bar_however_short_its_step(tmp_path, monkeypatch):
    bars, looks, cutoff = cached(tmp_path, {"AAA": walk(300)}), [], Timeline._cutoff
    monkeypatch.setattr(Timeline, "_cutoff", lambda self, until: looks.append(until) or cutoff(self, until))
    folds = Timeline("2024-12-24 12:00", "1min", Reading()).folds(bars)
    assert [fold.end[:10] for fold in folds] == [f"2024-12-{day}" for day in (25, 26, 27, 30, 31)]
    assert (folds[3].until, folds[3].end) == ("2024-12-29T23:59:00", "2024-12-30T00:00:00")
    assert len(looks) < 40 * len(folds)
    assert len(Timeline("2024-12-24", "999y", Reading()).folds(bars)) == 1


def test_a_range_of_values_is_measured_before_it_is_listed():
    with pytest.raises(InputError, match="1,000,000,000 values"):
        trials_of({"seed": range(HUGE)}, 3, 0)
