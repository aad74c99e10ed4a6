"""Versions whose files are gone, and names that share a store."""

import shutil
from pathlib import Path

import pytest
import yaml
from typer.testing import CliRunner

import stagetune
from stagetune.cli.main import app
from stagetune.training.registry.verify import verify
from tests.forecasting.case import write_statistical
from tests.forecasting.made_up import walk, write_data
from tests.support.runs import flip_a_byte, plan_of, ran, run_inline, stage
from tests.support.toy import write_rows, write_toy

GOOD, BAD = "predictor.steps=100", "predictor.steps=2"
HARMS = [shutil.rmtree, lambda model: flip_a_byte(model / "model.safetensors")]


def models(*arguments):
    return CliRunner().invoke(app, ["models", *map(str, arguments)], catch_exceptions=False).stdout


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("warm", ["warm_start=false", "warm_start=true"])
def test_a_damaged_champion_that_cannot_be_rebuilt_is_set_aside(toy, harm, warm):
    model = Path(run_inline(toy, warm).model)
    backup = shutil.copytree(model.parent, toy.parent / "backup")
    harm(model)
    write_rows(toy.parent, 450)
    result = run_inline(toy, warm)
    assert (result.version, result.champion, result.promoted) == (2, 2, True)
    assert any("Version 1 is missing or damaged" in warning for warning in result.warnings)
    assert "the run stopped" not in [outcome.reason for outcome in result.stages]
    assert ran(run_inline(toy, warm)) == []
    assert "damaged" in models("list", toy)

    shutil.rmtree(model.parent)
    backup.rename(model.parent)
    models("promote", toy, 1)
    assert run_inline(toy, warm, BAD).champion == 1


def test_without_its_champion_a_model_must_beat_the_one_before_even_if_all_scores_are_cached(toy):
    run_inline(toy)
    champion = run_inline(toy, GOOD).model
    assert run_inline(toy, BAD).champion == 2
    shutil.rmtree(champion)
    result = run_inline(toy, BAD)
    assert (result.champion, result.promoted, result.versus) == (1, False, {"champion": "worse"})
    assert run_inline(toy, GOOD).promoted  # rebuilt, and judged as a new version


@pytest.mark.parametrize("harm", HARMS)
def test_a_model_whose_files_are_gone_cannot_be_made_the_champion(toy, harm):
    first = Path(run_inline(toy).model)
    run_inline(toy, GOOD)
    harm(first)
    for arguments in (("rollback", toy), ("promote", toy, 1)):
        with pytest.raises(stagetune.StagetuneError, match="version 1 is missing or damaged"):
            models(*arguments)
    assert plan_of(toy).champion.number == 2


def test_another_names_damaged_event_stops_no_run_and_costs_it_no_model(toy):
    theirs = Path(run_inline(toy, "name=other", GOOD).model)
    run_inline(toy, "name=other", BAD)
    event = toy.parent / ".stagetune/names/other/events/000001.json"
    whole = event.read_bytes()
    flip_a_byte(event)
    assert "the registry of other is damaged" in stage(run_inline(toy), "prune-checkpoints").summary
    event.write_bytes(whole)
    assert theirs.exists()
    assert verify(plan_of(toy).store).problems == []


def test_configs_that_share_only_their_files_name_do_not_share_a_champion(tmp_path):
    one, two = (write_toy(tmp_path / name, f"runtime: {{store: {tmp_path}/store}}") for name in ("one", "two"))
    write_rows(two.parent, 450)
    run_inline(one)
    with pytest.raises(stagetune.InputError, match=r"belongs to .*one/toy\.yaml"):
        run_inline(two)
    assert run_inline(two, "name=two").version == 1


def test_a_name_follows_its_symbols_through_drift_and_moves_but_not_into_another_project(tmp_path):
    def project(folder, *symbols):
        folder.mkdir(exist_ok=True)
        config = write_statistical(folder)
        shutil.rmtree(folder / "data")
        write_data(folder, {symbol: walk(300, ord(symbol)) for symbol in symbols})
        settings = yaml.safe_load(config.read_text())
        settings["runtime"]["store"] = str(tmp_path / "store")
        config.write_text(yaml.safe_dump(settings))
        return config

    def warned(config):
        return any("No symbol in this data" in warning for warning in run_inline(config).warnings)

    assert not warned(project(tmp_path / "one", "A", "B"))
    with pytest.raises(stagetune.InputError, match="no symbol in common") as refusal:
        run_inline(project(tmp_path / "two", "X", "Y"))
    assert str(tmp_path / "one") in str(refusal.value)
    assert not warned(project(tmp_path / "copy", "B", "C"))
    assert warned(project(tmp_path / "copy", "D", "E"))
    for name in ("one", "copy"):
        (tmp_path / name).rename(tmp_path / f"{name}-moved")
    assert warned(project(tmp_path / "copy-moved", "F", "G"))
