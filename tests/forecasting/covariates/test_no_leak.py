"""No forecast sees a past column's later values, and a column that holds them itself stops the run."""

import numpy as np
import pandas as pd
import pytest

import stagetune
from benchmarks.made_up import bars_with_events
from stagetune import InputError
from stagetune.flows.walk_forward import pipeline
from stagetune.tasks.runtime.drivers.replay import Replay
from stagetune.training.forecasting.model.covariates.leaks import find_leak
from stagetune.training.forecasting.reading.covariates.read import with_covariates
from stagetune.training.forecasting.reading.read import bars_in, units_of
from stagetune.training.forecasting.reading.settings import Reading
from tests.forecasting.covariates.support import BARS, EXTRA, ROWS, quantiles, warned, write
from tests.forecasting.made_up import TINY_HEAD
from tests.support.facts import tells
from tests.support.runs import launch_inline, run_inline

pytestmark = pytest.mark.usefixtures("undrawn_runs")

RNG = np.random.default_rng(0)
AT_CLOSE = {"past": ["warning"], "at_close": ["warning"]}


def intraday():
    """Hourly bars, and a daily column that says how busy the next day will be."""
    bars = bars_with_events(2, 1600, seed=2, freq="bh")[BARS.columns]
    days, places = np.unique(bars["timestamp"].dt.normalize(), return_inverse=True)
    busy = np.random.default_rng(2).normal(size=len(days) + 1)
    daily = pd.DataFrame({"timestamp": days, "warning": busy[1:]})
    return bars.assign(volume=bars["volume"] * np.exp(busy[places])), daily


@pytest.mark.parametrize("is_intraday", [False, True])
def test_changing_a_past_column_after_an_origin_changes_no_forecast_from_it(tmp_path, is_intraday):
    bars, extra = intraday() if is_intraday else (BARS, warned(ROWS))
    config = write(tmp_path, AT_CLOSE, bars, extra, head=TINY_HEAD, calibrate={"blend": False})
    model, rng = stagetune.load(run_inline(config).model), np.random.default_rng(3)

    def forecast(origin, is_changed):
        changed = extra.assign(warning=np.where(is_changed, rng.normal(5, 3, len(extra)), extra["warning"]))
        kept = changed[~is_changed | (rng.random(len(extra)) < 0.8)]
        return quantiles(model.predict(bars[bars["timestamp"] <= origin], covariates=kept, paths=1))

    for origin in pd.to_datetime(rng.choice(bars["timestamp"].unique()[100:], 4)):
        # A day's value is not known until that day is over.
        is_later = extra["timestamp"] >= origin.normalize() if is_intraday else extra["timestamp"] > origin
        is_newest = extra["timestamp"] == extra["timestamp"][~is_later].max()
        untouched = forecast(origin, is_later & False)
        pd.testing.assert_frame_equal(forecast(origin, is_later), untouched, check_exact=True)
        assert not forecast(origin, is_newest).equals(untouched)


@pytest.mark.parametrize("is_beside_bars", [False, True])
def test_a_model_reads_a_column_as_it_learnt_it_wherever_the_values_come_from(tmp_path, is_beside_bars):
    extra = warned(ROWS)
    extra["warning"] = extra.groupby("symbol")["warning"].shift(0 if is_beside_bars else -1).fillna(0)
    given = (BARS.merge(extra), EXTRA) if is_beside_bars else (BARS, extra)
    model = stagetune.load(run_inline(write(tmp_path, {"past": ["warning"]}, *given)).model)
    in_a_frame = quantiles(model.predict(BARS, covariates=extra))
    pd.testing.assert_frame_equal(quantiles(model.predict(BARS.merge(extra))), in_a_frame)
    for day, is_read in zip(BARS["timestamp"].unique()[-2:], (not is_beside_bars, is_beside_bars), strict=True):
        changed = extra.assign(warning=extra["warning"].where(extra["timestamp"] != day, 1.5))
        if is_read or not is_beside_bars:
            assert quantiles(model.predict(BARS.merge(changed))).equals(in_a_frame) != is_read


def test_a_champion_is_refitted_and_served_with_the_timing_of_the_present_run(tmp_path):
    config = write(tmp_path, AT_CLOSE, extra=warned(ROWS), promote={"refit": True})
    run_inline(config)
    assert [each.at_close for each in stagetune.load(config).card.covariates] == [True]
    write(tmp_path, {"past": ["warning"]}, extra=warned(ROWS), promote={"refit": True, "confidence": 1})
    assert not run_inline(config).promoted
    assert [each.at_close for each in stagetune.load(config).card.covariates] == [False]


def test_nor_through_a_replay(tmp_path):
    extra, day = warned(ROWS).assign(event=EXTRA["event"]), "2015-06-08"

    def replayed(folder, extra):
        (folder := tmp_path / folder).mkdir(exist_ok=True)
        config = write(folder, AT_CLOSE | {"known": ["event"]}, extra=extra, promote={"refit": True})
        replay = Replay(config, ["warm_start=true", "validate.origins=20"], "2015-06-07", "3d", launcher=launch_inline)
        replay.execute(pipeline)
        done = [(fold["stages"][0]["status"], fold["forecast"]["status"]) for fold in replay.document()["folds"]]
        return pd.read_parquet(replay.document()["forecasts"]), done

    extra["event"] = extra["event"].where(np.random.default_rng(4).random(len(extra)) < 0.5, 0)  # so that both help
    first, _ = replayed("one", extra)
    second, _ = replayed("two", extra.assign(warning=extra["warning"].where(extra["timestamp"] <= day, 2)))
    is_same = (quantiles(first) == quantiles(second)).all(axis=1)
    assert is_same.tolist() == (first["origin"] <= day).tolist()

    # A known value just after the first fold's end changes its forecasts, and not its model.
    third, done = replayed("one", extra.assign(event=extra["event"] ^ (extra["timestamp"] == "2015-06-11")))
    assert done == [("cached", "ran"), ("cached", "ran")]
    has_changed = (quantiles(first) != quantiles(third)).any(axis=1)
    assert first[has_changed]["origin"].min() == pd.Timestamp(day)


ONE = ROWS[ROWS["symbol"] == "S0"].dropna()
RETURNS = ONE["close"].pct_change()
LEAKS = {
    "the next return": ("past", RETURNS.shift(-1)),
    "with noise": ("past", RETURNS.shift(-1) + RNG.normal(0, 0.008, len(ONE))),
    "its sign": ("past", pd.Series(np.where(RETURNS.shift(-1) > 0, "up", "down"))),
    "a later close": ("past", ONE["close"].shift(-4)),
    "the horizon's return": ("past", ONE["close"].shift(-5) / ONE["close"] - 1),
    "the coming volatility": ("past", RETURNS.pow(2).rolling(5).mean().shift(-5) ** 0.5),
    "the next volume": ("past", np.log(ONE["volume"]).shift(-1)),
    "its own bar's return": ("known", RETURNS),
    "on a few days": ("known", RETURNS.where(ONE["event"] == 1)),
    "its own bar's height": ("known", ONE["high"] - ONE["low"]),
    "the size of its return": ("known", RETURNS.abs()),
}
HONEST = {
    "the event": ("known", ONE["event"]),
    "a list of events": ("known", ONE["event"].where(ONE["event"] == 1)),
    "the true volatility": ("known", (1 + 2 * ONE["event"]) * RNG.lognormal(0, 0.05, len(ONE))),
    "the return": ("past", RETURNS),
    "the close": ("past", ONE["close"]),
    "the volume": ("past", ONE["volume"]),
    "the close before": ("known", ONE["close"].shift()),
    "a drift": ("past", ONE["drift"]),
}


@pytest.mark.parametrize("name", [*LEAKS, *HONEST])
def test_a_leak_is_told_from_an_honest_column(name):
    kind, values = (LEAKS | HONEST)[name]
    settings, given = Reading(covariates={kind: ["x"]}), units_of(ONE.assign(x=values))
    bars = with_covariates(bars_in(given, settings, None), [given], settings)
    leak = find_leak("x", kind == "known", list(bars), horizon=5)
    assert (leak and leak.is_certain) == (name in LEAKS or None)


def test_a_days_return_in_each_of_its_bars_stops_the_run_unless_it_is_trusted(tmp_path):
    bars = bars_with_events(1, 1200, seed=5, freq="bh")[BARS.columns]
    days = bars.groupby(bars["timestamp"].dt.date)
    bars["today"] = days["close"].transform("last") / days["open"].transform("first") - 1
    config = write(tmp_path, {"past": ["today"]}, bars)
    with pytest.raises(InputError) as error:
        run_inline(config)
    assert error.value.place == "data.covariates.past"
    assert tells(error.value.cause, "today", "return")
    assert run_inline(config, "data.covariates.trusted=[today]").document()["covariates"]["today"]["used"]
