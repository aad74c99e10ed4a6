"""Chronos through the whole pipeline, beside Kronos."""

import shutil
from pathlib import Path

import pytest
import torch
from peft import PeftModel

import stagetune
from stagetune.training.forecasting.families.chronos.model import load_model
from stagetune.training.pipeline.card import read_card
from tests.flows.test_sweep import stage_of, swept
from tests.forecasting.case import CASE
from tests.forecasting.made_up import planted_cycle, write_config, write_data
from tests.support.facts import tells
from tests.support.faults import Fault, launch_with_fault
from tests.support.runs import files_of, launch_inline, plan_of, ran, run_inline, stage

PREDICTOR = "finetune-predictor"


def starting_from(folder):
    """Overrides for the Kronos case, whose tokenizer section stays in the config."""
    return f"predictor.init={folder}", "predictor.fresh=false"


def test_a_run_skips_the_tokenizer_and_a_rerun_skips_everything(published, tmp_path):
    config = CASE.write(tmp_path)
    shutil.copytree(published, tmp_path / "start")
    config.write_text(config.read_text().replace("init: shapes", "init: start").replace("fresh: true", "fresh: false"))
    result = run_inline(config)
    assert stage(result, "finetune-tokenizer").status == "skipped"
    assert {"model", "initial", "baseline"} <= set(result.metrics)
    cutoff = "2024-11-26" if published.name.startswith("one") else "2025-10-20"
    assert any(tells(warning, "seen", cutoff) for warning in result.warnings)
    assert not Path(result.model, "tokenizer").exists()
    assert ran(run_inline(config, "tokenizer.steps=3")) == []


@pytest.mark.slow
def test_a_warm_start_continues_only_its_own_family(bolt, tmp_path):
    config, chronos = CASE.write(tmp_path), (*starting_from(bolt), "predictor.lora.rank=2")
    run_inline(config)
    assert plan_of(config, "warm_start=true").incumbents.parent.number == 1
    assert plan_of(config, "warm_start=true", *chronos).incumbents.parent is None

    first = run_inline(config, *chronos)
    plan_of(config).registry.promote(first.version)
    assert plan_of(config, "warm_start=true").incumbents.parent is None
    second = run_inline(config, "warm_start=true", *chronos)
    adapted = PeftModel.from_pretrained(load_model(Path(first.model)).inner, Path(second.model, "adapter"))
    merged, closes = load_model(Path(second.model)).inner, torch.rand(2, 12)
    torch.testing.assert_close(adapted(context=closes).quantile_preds, merged(context=closes).quantile_preds)


def test_a_champion_is_refitted_in_its_own_family_after_its_start_has_gone(bolt, tmp_path):
    config, start = CASE.write(tmp_path), shutil.copytree(bolt, tmp_path / "start")
    champion = run_inline(config, *starting_from(start), "predictor.lora.rank=2", "promote.confidence=1").champion
    shutil.rmtree(start)
    result = run_inline(config, "promote={refit: true, enabled: false}", "data.split.test=0.05")
    assert (result.champion, result.trained_until) == (champion, "2024-12-31")
    load_model(Path(stage(result, "refit").path))


@pytest.mark.slow
def test_a_killed_lora_run_resumes_to_the_same_bytes(chronos2, tmp_path, monkeypatch):
    settings = (*starting_from(chronos2), "predictor.lora={rank: 2, dropout: 0.1}", "precision=fp32")
    settings += ("runtime.checkpoint_every=3", "runtime.retries=0", "runtime.micro_batch=6")
    whole, config = run_inline(CASE.write(tmp_path / "whole"), *settings), CASE.write(tmp_path / "killed")
    monkeypatch.setenv("FAULT", Fault("step", "kill", str(tmp_path / "fired"), after=8).environment()["FAULT"])

    def launcher(spec, emit):
        (launch_with_fault if spec.stage == PREDICTOR else launch_inline)(spec, emit)

    with pytest.raises(stagetune.StagetuneError, match="killed by SIGKILL"):
        run_inline(config, *settings, launcher=launcher)
    resumed = run_inline(config, *settings)
    assert 0 < stage(resumed, PREDICTOR).resumed_from_step <= 8
    assert files_of(resumed, PREDICTOR, "calibrate") == files_of(whole, PREDICTOR, "calibrate")


@pytest.mark.slow
def test_bolt_tiny_learns_a_planted_cycle_and_is_refitted_through_the_newest_bar(tmp_path):
    write_data(tmp_path, {"cycle": planted_cycle(800)})
    config = write_config(
        tmp_path,
        data={"lookback": 8, "horizon": 4, "targets": ["close"], "split": {"validation": 0.15, "test": 0.15}},
        predictor={"init": "amazon/chronos-bolt-tiny", "steps": 20, "batch_size": 8, "validate_every": 20},
        validate={"origins": 80},
        promote={"refit": True},
        runtime={"micro_batch": 64},
    )
    result = run_inline(config)
    assert (result.versus["initial"], result.versus["volatility"]) == ("better", "better")
    assert result.trained_until.startswith("2025-02-03")
    held_out, served = (
        files_of(result, name)[f"{name}/predictor/model.safetensors"] for name in ("calibrate", "refit")
    )
    assert held_out != served
    bars = planted_cycle(804)
    table = stagetune.load(stage(result, "refit").path).predict(bars[:800])
    errors = [(guess - bars["close"][800:].to_numpy()).abs().mean() for guess in (table.close_q50, table.last_close)]
    assert errors[0] < errors[1] / 2


def test_without_kronoss_weights_the_error_names_the_alternatives(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(stagetune.InputError, match=r"scratch:tiny.*amazon/chronos-2"):
        plan_of(CASE.write(tmp_path), "predictor.init=null", "tokenizer.init=null")


def test_a_sweep_compares_the_families(bolt, tmp_path):
    overrides = ["runtime.micro_batch=6", "calibrate.blend=false"]
    result = swept(CASE.write(tmp_path), f"predictor.init={tmp_path / 'shapes'},{bolt}", overrides=overrides)
    assert [stage_of(trial, "finetune-tokenizer")["status"] for trial in result["trials"]] == ["ran", "skipped"]
    assert len({trial["validation"] for trial in result["trials"]}) == 2


def test_either_name_of_the_recipe_finds_the_same_store(tmp_path):
    config = CASE.write(tmp_path)
    first = run_inline(config, "recipe=kronos")
    assert ran(run_inline(config, "recipe=forecast")) == []
    assert read_card(Path(first.model))["recipe"] == plan_of(config).champion.recipe == "forecast"
