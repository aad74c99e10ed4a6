"""What is particular to forecasting in a run: starting models, lineage, fair comparisons and warnings."""

import json
import shutil
from datetime import date
from pathlib import Path

import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

from stagetune.tasks.runtime.launch.launcher import launch
from stagetune.training.recipes import RECIPES
from tests.forecasting.case import CASE
from tests.forecasting.made_up import PARITY, walk, write_config, write_data
from tests.support.facts import tells
from tests.support.runs import files_of, plan_of, ran, run_inline, stage


def card(result):
    return json.loads(Path(result.model, "stagetune.json").read_text())


def versus_champion(result):
    return next(line for line in result.verdict if "champion" in line)


def warned(result, *facts):
    return any(tells(warning, *facts) for warning in result.warnings)


def others_than_the_idle_backbone(result):
    """Of the warnings. In random walks it earns no weight."""
    return [warning for warning in result.warnings if not tells(warning, "no weight", "predictor.init")]


def pretrained(folder, end="2024-12-31", **sections):
    write_data(folder, {"AAA": walk(300, end=end)})
    sections = {"tokenizer": {"steps": 2}, "predictor": {"init": str(PARITY), "steps": 2}} | sections
    return write_config(folder, data={"lookback": 12, "horizon": 2}, validate={"origins": 30, "paths": 4}, **sections)


def test_the_model_folder_and_the_report_say_what_was_used(small_run):
    _, result = small_run
    days = walk(300).timestamp
    assert card(result)["lineage"] == {
        "trained_until": days[239].isoformat(),
        "used_until": days[269].isoformat(),
        "pretrained": False,
        "cutoff": None,
    }
    page = Path(result.report).read_text()
    assert all(
        text in page for text in (str(days[239].date()), "Forecasts against what happened", "Weights", "Calibrated")
    )
    assert others_than_the_idle_backbone(result) == []


def test_test_bars_reach_neither_the_weights_nor_the_bands(small_run, tmp_path):
    config = CASE.write(tmp_path)
    bars = pd.read_csv(tmp_path / "data/AAA.csv")
    bars.loc[270:, ["open", "high", "low", "close"]] *= 1.1
    bars.to_csv(tmp_path / "data/AAA.csv", index=False)
    changed, (_, plain) = run_inline(config), small_run
    for name in (
        "stagetune.json",
        "tokenizer/model.safetensors",
        "predictor/model.safetensors",
        "head/model.safetensors",
    ):
        assert Path(changed.model, name).read_bytes() == Path(plain.model, name).read_bytes()
    assert changed.metrics["model"]["crps"] != plain.metrics["model"]["crps"]


@pytest.mark.charts
@pytest.mark.slow
def test_a_pretrained_start_is_scored_beside_the_model_with_its_warnings(tmp_path):
    config = pretrained(tmp_path, tokenizer={"steps": 2, "learning_rate": 3})
    result = run_inline(config)
    assert set(result.versus) == {"baseline", "volatility", "initial"}
    assert warned(result, "reconstruction worse on test bars")
    assert ran(run_inline(config, "predictor.learning_rate=2e-5"))[0] == "finetune-predictor"
    assert ran(run_inline(config, "validate.paths=5"))[:2] == ["validate", "validate-initial"]


def test_no_steps_keep_the_weights_and_later_bars_raise_no_warning(tmp_path):
    result = run_inline(pretrained(tmp_path), "tokenizer.steps=0", "predictor.steps=0")
    for part in ("tokenizer", "predictor"):
        ours, theirs = (load_file(Path(folder, part, "model.safetensors")) for folder in (result.model, PARITY))
        torch.testing.assert_close(ours, theirs, rtol=1e-6, atol=0)
    assert card(result)["lineage"]["trained_until"] is None
    assert (result.promoted, others_than_the_idle_backbone(result)) == (True, [])


def test_a_champion_with_other_windows_is_scored_on_the_new_origins(tmp_path):
    config = CASE.write(tmp_path)
    run_inline(config, "data.horizon=1")
    result = run_inline(config, "data.lookback=[8,20]")
    assert stage(result, "validate-champion").status == "ran"
    assert "resampled in 14 blocks" in versus_champion(result)
    assert card(result)["lookbacks"] == [8, 20]


def test_bars_that_the_champion_used_are_left_out_of_the_comparison(tmp_path):
    config = CASE.write(tmp_path, head={"steps": 0})
    run_inline(config, "data.split.test=0.1")
    result = run_inline(config, "data.split.test=0.2", "validate.origins=1000")
    assert tells(result.verdict[0], "116 forecasts", "58 dates")
    assert tells(versus_champion(result), "56 forecasts", "28 dates")
    assert tells(versus_champion(result), 60, "2024-11-19", "left out")
    assert warned(result, "column", 56, 116)
    kept = pd.read_parquet(Path(stage(result, "validate-champion").path, "forecasts.parquet"))
    assert kept.origin.min() > pd.Timestamp("2024-11-19")
    assert result.metrics["champion"]["mae"] == pytest.approx(
        (abs(kept.outcome - kept.close_q50) / kept.last_close).mean()
    )
    assert "reconstruction" not in result.metrics["champion"]


def test_a_champion_that_used_every_bar_has_no_scores(tmp_path):
    config = CASE.write(tmp_path, head={"steps": 0})
    run_inline(config, "data.split.test=0")
    result = run_inline(config)
    assert (result.metrics["champion"], result.versus["champion"]) == ({}, "unclear")
    assert warned(
        result, "The champion used bars up to 2024-12-31, which reaches into the test period. Its column is empty"
    )


def test_without_the_blend_the_network_is_served_alone(small_run, tmp_path):
    blended, alone = small_run[1], run_inline(CASE.write(tmp_path), "calibrate.blend=false")
    assert tells(blended.verdict[1], "adds nothing", "volatility model")
    assert blended.metrics["model"]["pinball"] == pytest.approx(alone.metrics["volatility"]["pinball"])
    ours, theirs = (pd.read_parquet(Path(stage(it, "validate").path, "forecasts.parquet")) for it in (alone, blended))
    assert ours.filter(regex=r"^close_q").to_numpy().tolist() == theirs.filter(like="sampled_q").to_numpy().tolist()
    assert alone.versus["volatility"] == "worse"
    assert tells(alone.verdict[1], "volatility model", "worse", "served alone")


def test_without_a_test_split_it_says_so_and_no_champion_is_replaced(tmp_path):
    config = CASE.write(tmp_path)
    run_inline(config, "data.split.test=0", "predictor.steps=1")
    result = run_inline(config, "data.split.test=0", "promote.confidence=0.01")
    assert warned(result, "no test split")
    assert "resampled in" in result.verdict[0]
    assert (result.versus["champion"], result.promoted) == ("unclear", False)
    assert "set data.split.test" in versus_champion(result)


def test_a_warm_start_continues_from_the_champion_and_inherits_what_it_used(tmp_path):
    config = CASE.write(tmp_path, head={"steps": 0})
    first = run_inline(config, "warm_start=true")
    CASE.edit_data(tmp_path)
    second = run_inline(config, "warm_start=true", "predictor.steps=0", "data.split.test=0.3")
    weights = (Path(result.model, "predictor/model.safetensors").read_bytes() for result in (first, second))
    assert len(set(weights)) == 1
    assert card(second)["lineage"] == card(first)["lineage"]
    assert warned(second, "ancestor", "2024-11-19")


def test_lineage_follows_a_model_that_is_named_as_init(small_model, tmp_path):
    shutil.copytree(small_model, tmp_path / "exported")
    result = run_inline(pretrained(tmp_path, end="2024-10-31", predictor={"init": "exported", "steps": 1}))
    assert card(result)["lineage"]["used_until"].startswith("2024-11-19")
    assert result.versus == {"baseline": "unclear", "initial": "unclear"}
    assert result.metrics["model"] == {}


@pytest.mark.parametrize(("end", "stale"), [("2024-12-31", True), (date.today(), False)])
def test_a_schedule_warns_of_stale_bars(tmp_path, end, stale):
    config = pretrained(tmp_path, end=end, schedule={"cron": "0 6 * * 6"})
    assert warned(run_inline(config, "tokenizer.steps=0", "predictor.steps=0"), "The data is stale") == stale


def test_the_demo_is_the_same_every_time_and_needs_no_download(tmp_path):
    first, second = (RECIPES["forecast"].write_demo(tmp_path / name) for name in "ab")
    assert plan_of(first).data_digest == plan_of(second).data_digest
    assert plan_of(first).config.tokenizer.init == "scratch:tiny"
    assert len(pd.read_csv(first.parent / "GOOG.csv")) > 1000


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_learns_about_as_much(small_run, tmp_path, precision):
    half, full = run_inline(CASE.write(tmp_path), f"precision={precision}").metrics, small_run[1].metrics
    for name in ("reconstruction", "token_loss"):
        assert half["model"][name] == pytest.approx(full["model"][name], rel=0.05)
        assert half["model"][name] != full["model"][name]


@pytest.mark.slow
def test_two_ranks_share_the_forecasts_and_get_the_same_scores(tmp_path):
    # BBB is too short for the longer lookback at its first origins, so each rank has a batch of its own.
    config, overrides = CASE.write(tmp_path), ("data.lookback=[12,235]", "runtime.micro_batch=6")
    alone = files_of(run_inline(config, *overrides), "validate")
    shared = run_inline(config, *overrides, "runtime.processes=2", force=["validate"], launcher=launch)
    assert ran(shared) == ["validate"]
    assert files_of(shared, "validate") == alone


def test_calibrating_again_undoes_no_rollback_and_earns_no_second_hearing(tmp_path):
    config = CASE.write(tmp_path)
    run_inline(config)
    assert not run_inline(config, "seed=1", "promote.confidence=0.9999").promoted
    eager = ("seed=1", "promote.confidence=0.0001")
    again = run_inline(config, *eager, "validate.origins=37")
    assert (again.version, again.champion) == (3, 1)
    assert tells(again.verdict[-1], "Version 3", "weights", "version 2")

    registry = plan_of(config).registry
    registry.promote(3)
    registry.roll_back()
    again = run_inline(config, *eager, "validate.origins=38")
    assert (again.version, again.champion) == (4, 1)
    assert "rolled back" in again.verdict[-1]
