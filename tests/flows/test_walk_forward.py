import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stagetune
from stagetune import InputError
from stagetune.flows.walk_forward import pipeline
from stagetune.tasks.runtime.drivers.replay import Replay
from stagetune.training.forecasting.commands.replay.folds import replay_name
from stagetune.training.report.archive import Archive
from tests.forecasting.case import CASE
from tests.forecasting.made_up import walk, write_data
from tests.support.commands import command
from tests.support.runs import Interruption, launch_inline, plan_of, run_inline

pytestmark = [pytest.mark.usefixtures("undrawn_runs"), pytest.mark.xdist_group("replay")]

# Every part of the policy is on. The gate is lenient, so that the champion changes, and the network is served alone.
POLICY = [
    "warm_start=true",
    "promote={refit: true, confidence: 0.01}",
    "calibrate.blend=false",
    "retention.models=1",
    "runtime.micro_batch=8",
    "tokenizer.steps=2",
    "predictor.steps=2",
]
START, EVERY = "2024-12-13", "1w"
BARS = {"AAA": walk(300, seed=1), "BBB": walk(260, seed=2), "GONE": walk(200, seed=3, end="2024-12-18")}
PRICES = ["open", "high", "low", "close"]


def write(folder, frames=BARS, until="2099"):
    config = folder / "bars.yaml" if (folder / "bars.yaml").exists() else CASE.write(folder)
    write_data(folder, {symbol: frame[frame["timestamp"] <= until] for symbol, frame in frames.items()})
    return config


def replayed(config, *overrides, launcher=launch_inline):
    replay = Replay(config, [*POLICY, *overrides], START, EVERY, launcher=launcher)
    replay.execute(pipeline)
    result = json.loads(json.dumps(replay.document()))
    return result | {"table": pd.read_parquet(result["forecasts"])}


def work_done(result):
    return [any(stage["status"] == "ran" for stage in fold["stages"]) for fold in result["folds"]]


def keys(fold):
    return {stage["name"]: stage["key"] for stage in fold["stages"]}


@pytest.fixture(scope="module")
def whole(tmp_path_factory, undrawn_runs):
    config = write(tmp_path_factory.mktemp("replay"))
    return replayed(config) | {"config": config}


def test_each_bar_is_forecast_once_by_the_model_that_was_served_then(whole):
    folds, table = whole["folds"], whole["table"]
    assert [fold["until"] for fold in folds] == ["2024-12-13", "2024-12-20", "2024-12-27"]
    assert [fold["trained_until"] for fold in folds] == [fold["until"] for fold in folds]
    assert len({fold["champion"] for fold in folds}) > 1

    expected = {
        (symbol, time) for symbol, bars in BARS.items() for time in bars["timestamp"] if time > pd.Timestamp(START)
    }
    assert ("GONE", pd.Timestamp("2024-12-18")) in expected
    assert set(zip(table["symbol"], table["origin"], strict=True)) == expected
    assert len(table) == 2 * len(expected)
    assert (table["origin"] - pd.to_datetime(table["fold"])).dt.days.between(1, 7).all()
    assert not table["flags"].str.contains("seen").any()

    name = replay_name("bars")
    settings = whole["config"].with_name("live.yaml")
    settings.write_text(f"{whole['config'].read_text()}name: {name}\n")
    served = stagetune.load(settings).predict(pd.concat([BARS[s].assign(symbol=s) for s in ("AAA", "BBB")]))
    newest = table[table["origin"] == "2024-12-31"]
    assert newest["close_q05"].tolist() == served["close_q05"].tolist()


def test_it_is_scored_as_score_does_and_leaves_the_live_registry_alone(whole):
    scored = stagetune.score(whole["config"], [whole["forecasts"]])
    assert (whole["metrics"], whole["versus"]) == (scored["metrics"], scored["versus"])
    plan = plan_of(whole["config"])
    assert plan.registry.state().events == 0
    assert "walk-forward" in [entry.kind for entry in Archive(plan.store.storage, "bars").newest_first()]
    assert "Skill over time" in Path(whole["report"]).read_text()


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow), pytest.param(2, marks=pytest.mark.slow)])
def test_changing_every_bar_after_a_date_changes_no_forecast_made_before_it(whole, tmp_path, seed):
    rng = np.random.default_rng(seed)
    date = pd.Timestamp(["2024-12-17", "2024-12-20", "2024-12-26"][seed])
    frames = {"NEW": walk(2, seed)}
    for symbol, bars in BARS.items():
        later = bars[bars["timestamp"] > date].copy()
        later[PRICES] *= rng.uniform(0.5, 2, (len(later), 1))
        later["volume"] = rng.integers(1, 10**6, len(later))
        frames[symbol] = pd.concat([bars[bars["timestamp"] <= date], later[rng.random(len(later)) < 0.7]])
    other = replayed(write(tmp_path, frames))

    ours, theirs = (each["table"][each["table"]["origin"] <= date] for each in (whole, other))
    assert len(ours)
    pd.testing.assert_frame_equal(ours, theirs, check_exact=True)
    earlier = sum(pd.Timestamp(fold["until"]) <= date for fold in whole["folds"])
    assert list(map(keys, other["folds"][:earlier])) == list(map(keys, whole["folds"][:earlier]))
    assert whole["table"]["close_q50"].iloc[len(ours)] != other["table"]["close_q50"].iloc[len(ours)]


@pytest.mark.slow
def test_new_bars_add_folds_and_a_kill_or_a_correction_redoes_only_its_own(whole, tmp_path):
    config = write(tmp_path, until="2024-12-24")
    assert work_done(replayed(config)) == [True, True]
    run_inline(config, *POLICY)  # today's champion has no say, and its collector takes nothing that is needed

    def killed_after_the_gate(spec, emit):
        if spec.stage == "refit":
            raise Interruption
        launch_inline(spec, emit)

    write(tmp_path)
    with pytest.raises(Interruption):
        replayed(config, launcher=killed_after_the_gate)
    grown = replayed(config)
    assert work_done(grown) == [False, False, True]
    assert "finetune-predictor" not in [
        stage["name"] for stage in grown["folds"][2]["stages"] if stage["status"] == "ran"
    ]
    assert [fold["promoted"] for fold in grown["folds"]] == [fold["promoted"] for fold in whole["folds"]]
    pd.testing.assert_frame_equal(grown["table"], whole["table"], check_exact=True)
    assert work_done(replayed(config, launcher=None)) == [False] * 3

    wrong = BARS["AAA"].copy()
    wrong.loc[wrong["timestamp"] == "2024-12-26", PRICES] *= 1.1
    assert work_done(replayed(write(tmp_path, BARS | {"AAA": wrong}))) == [False, False, True]
    assert work_done(replayed(config, "predictor.steps=1", "data.until=2024-12-16")) == [True]


def test_a_correction_or_a_calendar_redoes_no_fold_before_it_although_its_copy_was_pruned(tmp_path):
    config, launched = write(tmp_path), []
    (calendar := tmp_path / "closed.txt").write_text("2030-01-01")

    def replay():
        def launcher(spec, emit):
            launched.append(spec.stage)
            launch_inline(spec, emit)

        launched.clear()
        quick = ["promote.confidence=1", "warm_start=false", "tokenizer.steps=0", "validate.origins=4"]
        return replayed(config, *quick, f"data.calendar={calendar}", "data.until=2024-12-24", launcher=launcher)

    first = replay()
    wrong = BARS["AAA"].copy()
    wrong.loc[wrong["timestamp"] == "2024-12-19", PRICES] *= 1.1
    write(tmp_path, BARS | {"AAA": wrong})
    corrected = replay()
    assert work_done(corrected) == [False, True]
    assert launched[:2] == ["refit", "forecast-stretch"]
    ours, theirs = (each["table"][each["table"]["origin"] < "2024-12-19"] for each in (first, corrected))
    pd.testing.assert_frame_equal(ours, theirs, check_exact=True)

    calendar = calendar.rename(tmp_path / "holidays.txt")
    replay()
    assert launched == []
    calendar.write_text("2024-12-25")
    assert "2024-12-25" in set(corrected["table"]["timestamp"].astype(str))
    assert "2024-12-25" not in set(replay()["table"]["timestamp"].astype(str))
    assert set(launched) <= {"refit", "forecast-stretch"}


def test_a_new_dividend_redoes_no_fold(tmp_path):
    bars = BARS["AAA"]
    frames = {"AAA": bars.assign(adj_close=bars["close"] * np.where(bars["timestamp"] < "2024-12-19", 0.98, 1))}
    overrides = ["data.path=" + str(tmp_path / "data/AAA.csv"), "data.adjust=true", "promote.refit=false"]
    assert work_done(replayed(write(tmp_path, frames, until="2024-12-17"), *overrides)) == [True]
    assert work_done(replayed(write(tmp_path, frames, until="2024-12-20"), *overrides)) == [False]


def test_with_data_until_later_bars_change_no_key_and_no_parent(tmp_path):
    config, until = write(tmp_path, until="2024-12-20"), "data.until=2024-12-13"
    run_inline(config, *POLICY, until)
    first = run_inline(config, *POLICY, until)  # now with a champion, as the next will have
    write(tmp_path, BARS | {"NEW": walk(5)})
    again = run_inline(config, *POLICY, until, launcher=None)
    assert [stage.key for stage in again.stages] == [stage.key for stage in first.stages]
    assert (again.version, again.report) == (1, first.report)


@pytest.mark.parametrize(
    ("start", "every", "expected"),
    [
        ("soon", "1w", "--from: 'soon' is not a date"),
        ("2025-06-01", "1w", "--from: the bars run from 2023-11-08 to 2024-12-31"),
        (START, "weekly", "--every: 'weekly' is not a span"),
        (START, "0d", "--every: '0d' is not a span"),
        ("2023-11-20", "1y", "(?s)the fold of 2023-11-20, .*start later with --from"),
    ],
)
def test_dates_that_cannot_work(tmp_path, start, every, expected):
    with pytest.raises(InputError, match=expected):
        Replay(write(tmp_path), POLICY, start, every, launcher=launch_inline).execute(pipeline)


def test_only_forecasts_can_be_replayed(toy):
    with pytest.raises(InputError, match="models make no forecasts"):
        stagetune.walk_forward(toy, start=START, every=EVERY)


def test_the_command_and_its_backtest(whole):
    done = command("walk-forward", whole["config"], *POLICY, "--from", START, "--every", EVERY, "--json")
    result = json.loads(done.stdout)
    assert (work_done(result), result["metrics"]) == ([False] * 3, whole["metrics"])
    assert "stagetune backtest" in done.stderr
    assert stagetune.backtest(whole["config"], result["forecasts"])["turnover"] > 0
