"""The served copy: what it learns from, and that nothing else mistakes it for the model that was judged."""

import json
import shutil
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import stagetune
from stagetune.cli.main import app
from stagetune.training.forecasting.data.bars import CachedBars
from stagetune.training.forecasting.data.index import WindowIndex
from stagetune.training.forecasting.data.newest import index_newest
from stagetune.training.forecasting.data.windows import Windows
from stagetune.training.forecasting.folder import load_card
from stagetune.training.recipes import RECIPES
from stagetune.training.registry.locate import locate_model
from stagetune.training.registry.verify import verify
from tests.forecasting.case import CASE
from tests.forecasting.made_up import PARITY, walk, write_data
from tests.support.charts import blank_charts
from tests.support.facts import tells
from tests.support.runs import (
    Interruption,
    Recorder,
    files_of,
    flip_a_byte,
    launch_inline,
    plan_of,
    ran,
    run_inline,
    stage,
)

BARS = {"AAA": walk(320, seed=1), "BBB": walk(280, seed=2)}
LOSES, WINS = "promote.confidence=1", "promote.confidence=1e-9"
# Only a backbone that is served is refitted, and in random walks none earns a weight. head/ has the head's refit.
SERVES_THE_BACKBONE = {"calibrate": {"blend": False}, "head": {"steps": 0}}


def arrive(folder, weeks):
    """Returns the newest bar's date."""
    write_data(folder, {symbol: bars[: len(bars) - 20 + 5 * weeks] for symbol, bars in BARS.items()})
    return str(BARS["AAA"].timestamp[299 + 5 * weeks].date())


def served(config, **options):
    return locate_model(RECIPES, config, **options).folder


def weights(folder):
    return Path(folder, "predictor/model.safetensors").read_bytes()


def command(*words):
    result = CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


@pytest.fixture(scope="module")
def first_week(tmp_path_factory):
    folder = tmp_path_factory.mktemp("refit")
    config = CASE.write(folder, **SERVES_THE_BACKBONE)
    config.write_text(config.read_text().replace("promote:\n  refit: false\n", ""))  # it is the default
    newest = arrive(folder, 0)
    with blank_charts():
        return config, newest, run_inline(config)


@pytest.fixture
def config(first_week, tmp_path):
    """Its store has the first week's run."""
    shutil.copytree(first_week[0].parent, tmp_path, dirs_exist_ok=True)
    return tmp_path / first_week[0].name


def test_the_copy_is_served_and_keeps_its_twins_calibration(first_week):
    config, newest, result = first_week
    copy, twin = served(config), served(config, held_out=True)
    assert (str(twin), str(copy)) == (result.model, stage(result, "refit").path)
    assert result.trained_until == str(load_card(copy).lineage.trained_until.date()) == newest
    assert weights(copy) != weights(twin)
    ours, theirs = (load_card(each).model_dump() for each in (copy, twin))
    assert {key for key in ours if ours[key] != theirs[key]} == {"lineage", "volatility", "sizes"}
    assert any(tells(line, "learnt", newest) for line in Path(result.report).read_text().splitlines())


def test_a_rerun_does_nothing_and_a_plan_says_so(config):
    assert stage_in_plan(config)["status"] == "cached"
    events = plan_of(config).registry.state().events
    assert ran(run_inline(config)) == []
    assert plan_of(config).registry.state().events == events
    assert stage_in_plan(config, "seed=1")["status"] == "pending"
    assert stage_in_plan(config, "promote.refit=false") is None


def stage_in_plan(config, *overrides):
    return next((each for each in stagetune.plan(config, overrides)["stages"] if each["name"] == "refit"), None)


@pytest.mark.parametrize(("share", "span", "first_row"), [(0.01, None, 225), (1, None, 2), (1, "14w", 230)])
def test_a_refit_takes_each_symbols_last_window_however_short_it_is(first_week, tmp_path, share, span, first_row):
    bars, buckets = (Path(stage(first_week[2], name).path) for name in ("cache-data", "build-buckets"))
    bars, index = CachedBars(bars), WindowIndex.read(buckets)
    assert index_newest(bars, index, index.periods["train"].last, share, span, tmp_path / "index")
    windows = Windows(bars, tmp_path / "index", "train")
    rows = windows.rows(windows.buckets[0], np.arange(windows.buckets[0].size))
    assert {299, 559} <= set(rows[:, -1])
    assert ((rows[:, 0] < 300) == (rows[:, -1] < 300)).all()
    assert len(set(rows[:, 0])) == len(rows)
    assert abs(rows.min() - first_row) <= (0 if span else 2)


def test_the_very_last_bar_reaches_the_copy_and_not_its_twin(config):
    before = weights(served(config)), weights(served(config, held_out=True))
    bars = pd.read_csv(file := config.parent / "data/AAA.csv")
    bars.loc[len(bars) - 1, ["open", "high", "low", "close", "volume"]] *= 2
    bars.to_csv(file, index=False)
    run_inline(config)
    assert weights(served(config)) != before[0]
    assert weights(served(config, held_out=True)) == before[1]


def test_a_champion_that_stays_is_renewed_with_its_own_settings(config, tmp_path_factory):
    twin, last_week = served(config, held_out=True), served(config)
    newest = arrive(config.parent, 1)
    other = shutil.copytree(config.parent, tmp_path_factory.mktemp("other"), dirs_exist_ok=True) / config.name
    result = run_inline(config, LOSES, "predictor.learning_rate=0.3", "data.lookback=8")
    assert (result.version, result.champion, result.trained_until) == (2, 1, newest)
    assert "resampled" in result.verdict[-3]
    assert "calibration renewed" in stage(result, "refit").summary
    assert load_card(served(config)).calibration != load_card(twin).calibration
    assert files_of(result, "refit") == files_of(run_inline(other, LOSES), "refit")
    assert served(config, held_out=True) == twin
    assert not last_week.exists()


def test_a_starting_model_that_is_not_beaten_is_refitted_although_its_folder_has_gone(tmp_path):
    config = CASE.write(tmp_path, **SERVES_THE_BACKBONE)
    start = shutil.copytree(PARITY, tmp_path / "start")
    common = (LOSES, "promote.refit=true", "tokenizer.steps=0", "predictor.steps=2")
    pretrained = [f"{part}.{key}" for part in ("tokenizer", "predictor") for key in (f"init={start}", "fresh=false")]
    newest = arrive(tmp_path, 0)
    result = run_inline(config, *common, *pretrained, "predictor.lora=true")
    assert (result.champion, result.trained_until) == (2, newest)
    assert weights(served(config)) != weights(served(config, held_out=True))
    shutil.rmtree(start)
    newest = arrive(tmp_path, 1)
    result = run_inline(config, *common)
    assert (result.champion, result.trained_until) == (2, newest)


def test_a_warm_start_continues_from_the_twin(config):
    twin = weights(served(config, held_out=True))
    arrive(config.parent, 1)
    assert weights(run_inline(config, "warm_start=true", "predictor.steps=0").model) == twin


def test_rollback_export_and_the_list_know_both_copies(config, first_week, tmp_path_factory):
    old = weights(served(config))
    newest = arrive(config.parent, 1)
    assert run_inline(config, WINS, "retention.models=1").promoted
    versions = json.loads(command("models", "list", config, "--json").stdout)["versions"]
    assert [version["trained_until"] for version in versions] == [first_week[1], newest]
    assert newest in command("models", "list", config).stdout

    out = tmp_path_factory.mktemp("out")
    command("models", "export", config, out / "copy")
    command("models", "export", config, out / "twin", "--held-out")
    assert weights(out / "copy") == weights(served(config)) != weights(out / "twin")
    assert weights(out / "twin") == weights(served(config, held_out=True))

    command("models", "rollback", config)
    assert weights(served(config)) == old
    again = run_inline(config, WINS)
    assert (ran(again)[-1], again.champion, again.trained_until) == ("refit", 1, newest)
    assert verify(plan_of(config).store).problems == []


def test_a_rollback_to_a_version_without_a_refit_says_so(config):
    arrive(config.parent, 1)
    assert run_inline(config, WINS).promoted
    assert "without having learnt" in command("models", "promote", config, 1, "--held-out").stdout
    assert "without having learnt" not in command("models", "promote", config, 2).stdout
    assert "without having learnt" in command("models", "rollback", config).stdout


def test_an_interrupted_refit_resumes_to_the_same_bytes_while_the_old_copy_is_served(config, first_week):
    def interrupt(stage, event):
        if stage == "refit" and event["kind"] == "step" and event["step"] == 4:
            raise Interruption

    copy = served(config)
    with pytest.raises(Interruption):
        run_inline(config, "runtime.checkpoint_every=1", force=["refit"], observers=[Recorder(interrupt)])
    assert served(config) == copy
    resumed = run_inline(config, force=["refit"])
    assert stage(resumed, "refit").resumed_from_step == 3
    assert files_of(resumed, "refit") == files_of(first_week[2], "refit")


def test_a_damaged_copy_gives_way_to_its_twin_until_the_next_run(config):
    good = weights(served(config))
    flip_a_byte(served(config) / "predictor/model.safetensors")
    assert any("its refitted model" in problem for problem in verify(plan_of(config).store).problems)
    assert served(config) == served(config, held_out=True)
    assert "held-out one stands in" in locate_model(RECIPES, config).warning
    assert ran(run_inline(config)) == ["refit"]
    assert weights(served(config)) == good


def test_training_that_harms_the_champion_is_not_served(config, first_week, monkeypatch):
    monkeypatch.setattr("stagetune.training.forecasting.stages.refit._RATE_SHARE", 3000)
    result = run_inline(config, force=["refit"])
    assert any("raised its loss" in warning for warning in result.warnings)
    assert weights(stage(result, "refit").path) == weights(result.model)
    assert (weights(served(config)), result.trained_until) == (weights(result.model), first_week[1])


def test_only_a_person_goes_back_to_the_twin_and_its_age_is_measured_on_the_bars(config):
    def warns(*overrides):
        in_run = any("promote.max_age" in warning for warning in run_inline(config, *overrides).warnings)
        assert ("promote.max_age" in command("predict", config, config.parent / "data", *overrides).stderr) == in_run
        return in_run

    copy = served(config)
    assert not warns("promote.max_age=1d", "promote.refit=false")
    assert served(config) == copy
    assert "until a run refits it" in " ".join(command("models", "promote", config, 1, "--held-out").stdout.split())
    assert warns("promote.max_age=11w", "promote.refit=false")
    assert not warns("promote.max_age=12w", "promote.refit=false")
    assert served(config) == served(config, held_out=True)


def hourly(folder):
    times = pd.date_range("2025-01-01", periods=200, freq="h")
    write_data(folder, {symbol: bars[:200].assign(timestamp=times) for symbol, bars in BARS.items()})


def mistyped_year(folder):
    arrive(folder, 1)
    file = folder / "data/AAA.csv"
    file.write_text(file.read_text() + "2094-12-13,100,101,99,100,900\n")


@pytest.mark.parametrize(
    ("change", "overrides", "words"),
    [
        (lambda folder: None, ["data.until=2024-11-26"], "these bars end at 2024-11-26"),
        (hourly, [], "these are bars of 1 hour"),
        (mistyped_year, [], "AAA has a bar that is dated in the future"),
        (lambda folder: arrive(folder, 1), ["data.path={}/data/AAA.csv"], "only 1 of the served model's 2 symbols"),
        (lambda folder: arrive(folder, 1), ["promote.refit=false"], "without promote.refit"),
    ],
    ids=["older", "hourly", "future", "fewer symbols", "no refit"],
)
def test_the_served_model_only_moves_forward_on_its_own_bars(config, first_week, change, overrides, words):
    copy, before = served(config), weights(served(config))
    change(config.parent)
    result = run_inline(config, WINS, "retention.models=1", *(word.format(config.parent) for word in overrides))
    assert (result.champion, result.trained_until, "refit" in ran(result)) == (1, first_week[1], False)
    assert (served(config), weights(copy)) == (copy, before)
    assert words in result.verdict[-2]
    assert any(words in warning and "models promote CONFIG 2" in warning for warning in result.warnings)


def test_a_delisted_symbol_may_leave_the_folder(config):
    newest = arrive(config.parent, 1)
    (config.parent / "data/BBB.csv").unlink()
    assert run_inline(config, LOSES).trained_until == newest


def test_the_old_copy_is_served_until_a_new_champion_has_its_own(config):
    def killed_at_the_refit(spec, emit):
        if spec.stage == "refit":
            raise Interruption
        launch_inline(spec, emit)

    copy, newest = served(config), arrive(config.parent, 1)
    with pytest.raises(Interruption):
        run_inline(config, WINS, launcher=killed_at_the_refit)
    assert (plan_of(config).champion.number, served(config)) == (2, copy)
    listed = json.loads(command("models", "list", config, "--json").stdout)
    assert (listed["served"], [row["role"] for row in listed["versions"]]) == (1, ["still served", "champion"])
    assert run_inline(config, WINS).trained_until == newest
    assert stagetune.load(config).version == 2


def test_a_champion_keeps_its_adjustment_in_predict_the_gate_and_its_refit(config, tmp_path_factory):
    """The champion adjusts. A run that does not must leave it as a run that does would."""
    for symbol, bars in BARS.items():
        prices = ["open", "high", "low", "close"]
        traded = bars.assign(adj_close=bars["close"])
        traded.loc[traded["timestamp"] < "2024-10-01", prices] *= 1.25
        write_data(config.parent, {symbol: traded[:-10]})
    other = shutil.copytree(config.parent, tmp_path_factory.mktemp("other"), dirs_exist_ok=True) / config.name
    untrained = (LOSES, "tokenizer.steps=0", "predictor.steps=0")
    plain, adjusted = run_inline(config, *untrained, "data.adjust=false"), run_inline(other, *untrained)
    assert plain.metrics["champion"]["pinball"] == pytest.approx(adjusted.metrics["champion"]["pinball"], rel=1e-6)
    assert plain.metrics["model"]["pinball"] != pytest.approx(adjusted.metrics["model"]["pinball"], rel=1e-3)
    assert files_of(plain, "refit") == files_of(adjusted, "refit")

    config.write_text(config.read_text().replace("data:\n", "data:\n  adjust: false\n"))
    ours, theirs = (stagetune.load(each).predict(traded) for each in (config, other))
    assert ours["close_q05"].tolist() == theirs["close_q05"].tolist()
    assert "learnt from adjusted prices" in ours.attrs["notes"][0]


def test_bars_that_are_passed_in_are_used_whole(config):
    config.write_text(config.read_text().replace("data:\n", "data:\n  until: 2024-06-03\n"))
    forecast = stagetune.load(config).predict(BARS["AAA"])
    assert forecast["origin"][0] == BARS["AAA"]["timestamp"].max()
    assert "used whole" in forecast.attrs["notes"][0]
    assert "2024-12-03" in command("predict", config, config.parent / "data").stdout


def test_bars_before_the_train_window_reach_no_weights(config):
    numbers = count()

    def train():
        result = run_inline(config, "data.train_window=8w", f"name=window-{next(numbers)}")
        return weights(result.model), weights(stage(result, "refit").path)

    def double_the_close(row):
        bars = pd.read_csv(file := config.parent / "data/AAA.csv")
        bars.loc[row, ["high", "close"]] *= 2
        bars.to_csv(file, index=False)

    before = train()
    double_the_close(199)  # the training split ends at row 239, and eight weeks have 40 bars
    assert train() == before
    double_the_close(200)
    assert train()[0] != before[0]
