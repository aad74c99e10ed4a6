"""Intraday bars in several zones are split, cut and flagged by instant, and each symbol keeps its own clock."""

from datetime import UTC, datetime, time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stagetune
from stagetune.flows.walk_forward import pipeline
from stagetune.tasks.runtime.drivers.replay import Replay
from stagetune.training.base.moments import is_before, latest
from stagetune.training.forecasting.data.bars import CachedBars
from stagetune.training.forecasting.data.windows import Windows
from stagetune.training.forecasting.folder import load_card
from stagetune.training.forecasting.reading.read import load_bars
from stagetune.training.forecasting.reading.settings import Reading
from stagetune.training.forecasting.scoring.evaluation import read_forecasts
from stagetune.training.forecasting.stages.covariates import bars_of
from tests.flows.conftest import undrawn_runs
from tests.forecasting.case import write
from tests.forecasting.made_up import TINY_HEAD, bars_around, stacked, write_config, write_data
from tests.support.runs import launch_inline, plan_of, run_inline, stage

__all__ = ["undrawn_runs"]
pytestmark = pytest.mark.usefixtures("undrawn_runs")

ZONES = {"NY": "America/New_York", "TOKYO": "Asia/Tokyo"}
HOURS = pd.date_range(end="2025-03-20 23:00", periods=700, freq="h", tz="UTC")  # over a change of New York's clocks


def panel(hours=HOURS, zones=ZONES):
    """The volume is tenfold at 10:00 on each symbol's own clock."""
    frames = {}
    for seed, (symbol, zone) in enumerate(zones.items()):
        closes = 100 * np.exp(np.random.default_rng(seed).normal(0, 0.003, len(hours)).cumsum())
        frame = bars_around(closes, hours.tz_convert(zone), seed)
        frames[symbol] = frame.assign(volume=frame["volume"] * np.where(frame["timestamp"].dt.hour == 10, 10, 1))
    return frames


def configured(folder, frames, **data):
    write_data(folder, frames)
    data = {"lookback": 24, "horizon": 3, "split": {"validation": 0.1, "test": 0.1}, **data}
    sections = {"predictor": {"init": "none"}, "head": TINY_HEAD, "promote": {"refit": True}}
    return write_config(folder, data=data, validate={"origins": 150}, **sections)


def in_utc(table):
    origins = [origin.tz_localize(ZONES[symbol]) for symbol, origin in zip(table.symbol, table.origin, strict=True)]
    return pd.to_datetime(origins, utc=True)


def forecast(config, frames, **options):
    tables = [frame.assign(timestamp=frame["timestamp"].astype(str)) for frame in frames.values()]
    return stagetune.load(config).predict(stacked(dict(zip(frames, tables, strict=True))), **options)


@pytest.fixture(scope="module")
def trained(tmp_path_factory, undrawn_runs):
    config = configured(tmp_path_factory.mktemp("zones"), panel())
    return config, run_inline(config)


def test_no_split_is_simultaneous_with_an_earlier_one(trained):
    folder = {name: Path(stage(trained[1], name).path) for name in ("cache-data", "build-buckets", "calibrate")}
    bars, ends = CachedBars(folder["cache-data"]), {}
    instants = np.concatenate([series.instants for series in bars])
    for split in ("train", "validation", "test"):
        windows = Windows(bars, folder["build-buckets"], split)
        ends[split] = instants[windows.rows(windows.buckets[0], np.arange(windows.buckets[0].size))[:, 24:]]
    assert ends["train"].max() < ends["validation"].min() <= ends["validation"].max() < ends["test"].min()
    lineage = load_card(folder["calibrate"]).lineage
    assert (lineage.trained_until, lineage.used_until) == (HOURS[559], HOURS[629])
    scored = read_forecasts(Path(stage(trained[1], "validate").path))
    assert list(in_utc(scored).to_series().groupby(scored["symbol"].to_numpy()).min()) == [HOURS[630]] * 2


def test_after_a_refit_only_bars_that_it_learnt_from_are_seen(trained):
    def flags(frames):
        return set(forecast(trained[0], frames)["flags"])

    assert flags(panel()) == flags({"NY": panel()["NY"]}) == {""}
    assert flags(panel(HOURS[:-1])) == flags({"TOKYO": panel(HOURS[:-1])["TOKYO"]}) == {"seen"}
    tokyo = panel()["TOKYO"]
    closed = tokyo[tokyo["timestamp"].dt.hour.between(9, 15)]  # 17 hours before the last bar, until after it
    assert flags({"TOKYO": closed}) == {""}
    assert not any("no test" in it for it in stagetune.risk(trained[0], {"NY": 1})["warnings"])


def test_seasons_and_tables_stay_on_each_symbols_clock(trained):
    table = forecast(trained[0], panel(), horizon=24)
    assert list(table.groupby("symbol")["origin"].first()) == list(
        pd.to_datetime(["2025-03-20 19:00", "2025-03-21 08:00"])
    )
    assert list(table.loc[table.groupby("symbol")["volume_q50"].idxmax(), "timestamp"].dt.hour) == [10, 10]


@pytest.mark.parametrize("until", ["2025-03-15", "2025-03-15 23:00", "2025-03-16T08:00+09:00"])
def test_until_is_one_instant(tmp_path, until):
    late = panel(HOURS[HOURS >= "2025-03-16"], {"LATE": "America/Los_Angeles"})
    write_data(tmp_path, panel() | late)
    bars = load_bars(str(tmp_path / "data"), Reading(until=until))
    assert {own.symbol: str(own.instants[-1])[:16] for own in bars} == dict.fromkeys(ZONES, "2025-03-15T23:00")


def test_until_leaves_the_eastern_symbols_their_covariates(tmp_path):
    frames = {symbol: frame.assign(x=np.arange(len(frame)) % 50) for symbol, frame in panel().items()}
    config = configured(tmp_path, frames, until="2025-03-15", covariates={"past": ["x"]})
    result = run_inline(config, "head.steps=0", "promote.refit=false")
    for series in bars_of({name: Path(stage(result, name).path) for name in ("cache-data", "choose-covariates")}):
        assert series.covariates["x"].counts(series.times[-1:]) == len(series) == 580
    for row, is_read in ((600, False), (579, True)):
        frames["TOKYO"].loc[row, "x"] = 7
        write_data(tmp_path, frames)
        keys = {each.name: each.key for each in plan_of(config, "head.steps=0").preview()}
        assert (keys["choose-covariates"] != stage(result, "choose-covariates").key) == is_read


def test_a_replay_forecasts_each_bar_once_after_the_instant_of_its_fold(tmp_path):
    replay = Replay(configured(tmp_path, panel()), ["head.steps=0"], "2025-03-18", "1d", launcher=launch_inline)
    replay.execute(pipeline)
    table = pd.read_parquet(replay.document()["forecasts"]).query("step == 1")
    assert sorted(in_utc(table)) == sorted([*HOURS[-48:]] * 2)
    assert (in_utc(table).strftime("%F") == (pd.to_datetime(table["fold"]) + pd.Timedelta("1D")).astype(str)).all()
    assert set(table["flags"]) == {""}


def test_a_backbone_follows_a_panel_that_gains_a_zone(tmp_path):
    config = write(tmp_path, promote={"refit": True}, calibrate={"blend": False}, head={"steps": 0}, warm_start=True)
    for file in (tmp_path / "data").iterdir():
        file.unlink()
    quick = "tokenizer.steps=2", "predictor.steps=2", "promote.confidence=1e-9", "data.split.test=0.2"
    write_data(tmp_path, {"NY": panel()["NY"][:-200]})
    assert run_inline(config, *quick).trained_until == "2025-03-12 11:00"
    write_data(tmp_path, panel())
    result = run_inline(config, *quick)
    assert (result.promoted, result.trained_until) == (True, "2025-03-20 23:00+00:00")


def test_one_zone_is_not_taken_for_several(tmp_path):
    frames = panel(zones={"NY": "America/New_York", "TORONTO": "America/Toronto"})
    write_data(tmp_path, {**frames, "WINTER": frames["NY"][:100], "SUMMER": frames["NY"][-285:]})
    bars = load_bars(str(tmp_path / "data"), Reading(until="2025-03-15"))
    assert bars.end == datetime(2025, 3, 15, 23)


def test_a_moment_on_an_unknown_clock_counts_as_late_as_it_can_be():
    noon, day = datetime(2025, 1, 2, 12), datetime.combine(datetime(2025, 1, 9), time.max)
    in_utc = noon.replace(tzinfo=UTC)
    assert (latest(noon, in_utc), latest(day, in_utc)) == (datetime(2025, 1, 3, tzinfo=UTC), day)
    assert [is_before(*pair) for pair in ((noon, in_utc), (in_utc, noon), (in_utc, day))] == [False, False, True]
