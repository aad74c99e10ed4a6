"""The signal: what it finds, what it must not find, and what it may read."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import stagetune
from stagetune.training.engine.world import World
from stagetune.training.forecasting.data.clock import Clock
from stagetune.training.forecasting.data.histories import Histories
from stagetune.training.forecasting.data.series import COLUMNS, Series
from stagetune.training.forecasting.folder import Model
from stagetune.training.forecasting.ranking.inputs import coming_returns
from stagetune.training.forecasting.scoring.ranking import RankIC, rank_ics
from stagetune.training.forecasting.stages.ranking import linear_ranker
from stagetune.training.recipes import RECIPES
from stagetune.training.registry.locate import introduction, locate_model
from tests.forecasting.made_up import bars_around, stacked, walk, write_config, write_data
from tests.support.charts import blank_charts
from tests.support.facts import tells
from tests.support.runs import run_inline, stage

pytestmark = pytest.mark.xdist_group("signal")
CPU = torch.device("cpu")
DATA = {"lookback": 24, "horizon": 2, "split": {"validation": 0.2, "test": 0.2}}


def panel(count, seed=0, symbols=6):
    """Returns partly reverse. S0 also rises every morning and falls every afternoon, which only a network can learn."""
    rng, times, frames = np.random.default_rng(seed), pd.date_range("2025-01-01", periods=count, freq="h"), {}
    for number in range(symbols):
        news = rng.normal(size=count + 1)
        moves = news[1:] - 0.2 * news[:-1] + 2 * (number == 0) * np.sin(2 * np.pi * times.hour.to_numpy() / 24)
        frames[f"S{number}"] = bars_around(100 * np.exp(0.002 * moves.cumsum()), times, number)
    return frames


def series_of(frames, clocks=None):
    return [
        Series(
            name, own.timestamp.to_numpy("M8[us]"), own.reindex(columns=COLUMNS, fill_value=0).to_numpy(float), clock
        )
        for (name, own), clock in zip(frames.items(), clocks or [None] * len(frames), strict=True)
    ]


def origins(series, rows, steps=2):
    future = np.vstack([Histories.within(own, rows, steps).future for own in series])
    return Histories([own for own in series for _ in rows], np.tile(rows, len(series)), future, series)


def write(folder, frames, **sections):
    write_data(folder, frames)
    return write_config(folder, **{"data": DATA, "predictor": {"init": "none"}} | sections)


FRAMES = panel(1500)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    head = {"steps": 150, "batch_size": 64, "validate_every": 50}
    with blank_charts():
        return run_inline(write(tmp_path_factory.mktemp("signal"), FRAMES, head=head, promote={"refit": True}))


@pytest.fixture(scope="module")
def ranker(result):
    return Model.load(Path(result.model), CPU).ranker


def test_the_network_finds_what_the_linear_model_cannot_on_every_test_date(result):
    ranking = result.document()["ranking"]
    assert (ranking["verdict"], ranking["step"], ranking["dates"]) == ("better", 2, 300 - 2)
    assert ranking["interval"][0] < ranking["rank_ic"] < ranking["interval"][1]
    assert ranking["rank_ic"] > ranking["linear"]["rank_ic"] + 0.03
    assert any(tells(line, f"{ranking['rank_ic']:+.3f}", "reversal", "momentum") for line in result.verdict)


def test_predict_serves_the_signal_that_validate_scored(result, ranker):
    series, rows = series_of(FRAMES), np.arange(1200, 1498)
    signal = ranker.signal(origins(series, rows)).reshape(6, -1, 2)
    opens, closes = (np.array([own[name] for own in FRAMES.values()]) for name in ("open", "close"))
    returns = pd.DataFrame(closes[:, rows + 2] / opens[:, rows + 1]).round(12)
    by_hand = pd.DataFrame(signal[..., 1]).rank().corrwith(returns.rank()).mean()
    assert by_hand == pytest.approx(result.ranking["rank_ic"], abs=1e-3)

    table = stagetune.load(result.model).predict(stacked({name: own[:1301] for name, own in FRAMES.items()}), paths=1)
    np.testing.assert_allclose(table["signal"], signal[:, 100].ravel(), atol=2e-5)
    assert not any("signal" in note for note in table.attrs["notes"])


def test_four_symbols_get_no_signal_and_a_stale_or_a_new_one_is_ranked_at_its_own_origin(result):
    model = stagetune.load(result.model)
    assert "signal" not in model.predict(stacked(dict(list(FRAMES.items())[:4])), paths=1)
    frames = FRAMES | {"new": FRAMES["S1"][-30:], "stale": FRAMES["S2"][:-50], "daily": walk(40)}
    table = model.predict(stacked(frames), paths=1, horizon=4)
    assert set(table[table["signal"].isna()]["symbol"]) == {"daily"}


def test_a_refit_trains_the_signal_on_the_newest_bars(result, ranker):
    refitted = Model.load(Path(stage(result, "refit").path), CPU).ranker
    assert not torch.equal(refitted.linear, ranker.linear)
    fresh = origins(series_of(panel(400, seed=1)), np.arange(100, 390))
    assert np.corrcoef(refitted.signal(fresh)[:, 0], coming_returns(fresh)[:, 0])[0, 1] > 0.2


def test_later_bars_change_no_signal_in_whatever_zone(ranker):
    offsets = [0, 9, -5, 0, 1, 8]
    clocks = [Clock.of(hours * 3_600_000_000) for hours in offsets]
    local = {
        name: own.assign(timestamp=own.timestamp + pd.Timedelta(hours=hours))
        for (name, own), hours in zip(FRAMES.items(), offsets, strict=True)
    }
    series, other, rows = series_of(local, clocks), series_of(panel(1500, seed=2)), np.arange(380, 401)
    changed = [
        replace(own, values=np.vstack([own.values[:401], theirs.values[401:] * own.close[400] / theirs.close[400]]))
        for own, theirs in zip(series, other, strict=True)
    ]
    signal = ranker.signal(origins(series, rows))
    assert np.isfinite(signal).all()
    np.testing.assert_array_equal(ranker.signal(origins(changed, rows)), signal)
    assert not np.allclose(ranker.signal(origins(changed, rows + 21)), ranker.signal(origins(series, rows + 21)))


def test_neither_a_split_nor_the_hour_of_a_daily_stamp_moves_the_signal(ranker):
    frames = {f"S{number}": walk(300, number) for number in range(5)}
    rows = np.arange(280, 290)
    expected = ranker.signal(origins(series_of(frames), rows))
    frames["S1"].loc[270:, ["open", "high", "low", "close"]] /= 10
    frames["S1"].loc[270:, "volume"] *= 10
    np.testing.assert_allclose(ranker.signal(origins(series_of(frames), rows)), expected, atol=1e-3)
    frames["S2"]["timestamp"] += pd.Timedelta(hours=5)
    assert np.isfinite(ranker.signal(origins(series_of(frames), rows))).all()


def test_the_bounce_between_bid_and_ask_is_no_skill_and_random_walks_are_seldom_called_real():
    found = []
    for seed in range(20):
        frames = {f"S{number}": walk(500, 10 * seed + number) for number in range(6)}
        for number, own in enumerate(frames.values()):
            own["close"] *= 1 + 0.01 * np.random.default_rng([seed, number]).choice([-1, 1], len(own))
            own["high"], own["low"] = own[["high", "close"]].max(axis=1), own[["low", "close"]].min(axis=1)
        series = series_of(frames)
        ranker = linear_ranker(World(CPU, "fp32"), origins(series, np.arange(20, 300)))
        test = origins(series, np.arange(305, 495))
        found.append(RankIC.of(rank_ics(ranker.signal(test)[:, 1], coming_returns(test)[:, 1], test.rows), 2))
    assert sum(each.is_real for each in found) <= 2
    assert abs(np.mean([each.rank_ic for each in found])) < 0.02


def test_without_evidence_the_verdict_and_predict_say_so(tmp_path):
    frames = {f"S{number}": walk(400, number) for number in range(5)}
    result = run_inline(config := write(tmp_path, frames))
    assert result.ranking["verdict"] != "better"
    assert any(tells(line, "no evidence", "signal") for line in result.verdict)
    assert tells(introduction(locate_model(RECIPES, config)), "no evidence", "signal")
    table = stagetune.load(result.model).predict(stacked(frames), paths=1)
    assert table["signal"].nunique() == len(table)
    assert any(tells(note, "no evidence", "signal") for note in table.attrs["notes"])
    unranked = stagetune.load(result.model).predict(stacked(frames | {"S0": frames["S0"][::24]}), paths=1)
    notes = [*unranked.attrs["notes"], *stagetune.risk(config, dict.fromkeys(frames, 0.2))["warnings"]]
    assert "signal" not in unranked
    assert not any(tells(note, "signal") for note in notes)


def test_a_factor_in_a_covariate_ranks_the_symbols(tmp_path):
    frames = {f"S{number}": walk(500, number) for number in range(6)}
    for number, own in enumerate(frames.values()):
        coming = (own["close"].shift(-2) / own["close"] - 1).fillna(0)
        own["factor"] = coming + np.random.default_rng(number).normal(0, 0.06, len(own))
    result = run_inline(write(tmp_path, frames, data=DATA | {"covariates": {"past": ["factor"]}}))
    assert result.ranking["verdict"] == "better" and result.ranking["rank_ic"] > 0.1


def test_a_column_that_only_the_signal_reads_is_told_when_it_is_overdue(tmp_path):
    frames = {f"S{n}": walk(300, n).assign(noise=np.random.default_rng(n).normal(size=300)) for n in range(5)}
    result = run_inline(write(tmp_path, frames, data=DATA | {"covariates": {"past": ["noise"]}}))
    assert not result.document()["covariates"]["noise"]["used"]
    frames["S3"].loc[280:, "noise"] = np.nan
    notes = stagetune.load(result.model).predict(stacked(frames)).attrs["notes"]
    assert [tells(note, frames["S3"].timestamp[279].date(), "S3") for note in notes if "noise" in note] == [True]
