"""An exported adapter names the very weights that it was trained on."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file, save_file
from typer.testing import CliRunner

from stagetune import InputError
from stagetune.cli.main import app
from stagetune.training.forecasting.families.kronos.model.files import load_predictor, tokenizer_shape
from stagetune.training.sources import hub
from tests.forecasting.case import CASE as KRONOS
from tests.support.runs import plan_of, run_inline
from tests.text.causal_lm.case import CASE as CAUSAL_LM

LORA = ("predictor.lora.rank=2", "predictor.steps=3", "runtime.micro_batch=6")


@pytest.fixture(autouse=True)
def _in_the_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def export_adapter(config, version, *overrides):
    """What its config names, and the last line that was printed."""
    shutil.rmtree("adapter", ignore_errors=True)
    said = command("models", "export", config, "adapter", "--adapter", "--version", version, *overrides)
    settings = json.loads(Path("adapter/adapter_config.json").read_bytes())
    return settings["base_model_name_or_path"], settings["revision"], said.splitlines()[-1].strip()


def predictor(model):
    return load_predictor(Path(model, "predictor"), tokenizer_shape(Path(model, "tokenizer")))


def test_the_printed_command_gives_the_parent_through_refit_rollback_and_gc(tmp_path):
    config = KRONOS.write(tmp_path, calibrate={"blend": False}, head={"steps": 0})  # or Kronos is not refitted
    name = "name=my model"
    first = run_inline(config, name, "promote.refit=true", "runtime.micro_batch=6")
    trained_on = predictor(first.model).state_dict()
    command("models", "export", config, name)
    refitted = predictor("my model-v1").state_dict()
    assert any(not torch.equal(refitted[key], trained_on[key]) for key in trained_on)

    warm = (name, "promote.refit=true", "warm_start=true", "promote.enabled=false", *LORA)
    second = run_inline(config, *warm)

    def check(version, parent, merged):
        base, _, printed = export_adapter(config, version, name)
        assert not Path(base).exists()
        command(*shlex.split(printed)[1:])
        torch.testing.assert_close(predictor(base).state_dict(), parent, atol=0, rtol=0)
        rebuilt = PeftModel.from_pretrained(predictor(base), "adapter").merge_and_unload()
        torch.testing.assert_close(rebuilt.state_dict(), merged, atol=1e-7, rtol=0)
        shutil.rmtree(base)

    tuned = predictor(second.model).state_dict()
    check(2, trained_on, tuned)

    registry = plan_of(config, name).registry
    registry.promote(2)
    KRONOS.edit_data(tmp_path)
    third = run_inline(config, *warm)
    registry.promote(3)
    registry.roll_back()
    command("store", "gc", config, name, "retention.models=1")
    check(3, tuned, predictor(third.model).state_dict())

    registry.promote(3)
    for _ in range(2):  # version 1 is neither the champion nor its rollback target
        command("store", "gc", config, name, "retention.models=1")
    check(2, trained_on, tuned)


def test_a_base_is_kept_only_for_as_long_as_a_retained_adapter_needs_it(tmp_path):
    config = CAUSAL_LM.write(tmp_path)
    for generation in range(1, 5):
        with next(tmp_path.rglob("*.txt")).open("a") as data:
            data.write(f"\nMore {generation}.")
        run_inline(config, "warm_start=true", "promote.enabled=false", *LORA, "predictor.steps=1")
        if generation == 1:
            with pytest.raises(InputError, match="on top of random weights"):
                export_adapter(config, 1)
        plan_of(config).registry.promote(generation)
    command("store", "gc", config, "retention.models=1")
    assert [version.number for version in plan_of(config).registry.state().retained] == [2, 3, 4]
    assert export_adapter(config, 3)[0] == f"{config.stem}-v2"
    with pytest.raises(InputError, match="version 1, which the store no longer has"):
        export_adapter(config, 2)


def test_a_starting_model_is_named_as_it_was_when_the_adapter_was_trained(tmp_path, monkeypatch):
    config, commit = CAUSAL_LM.write(tmp_path), "0123abcd" * 5
    snapshot = tmp_path / "hub/models--team--base/snapshots" / commit
    shutil.copytree(run_inline(config, "name=base", "predictor.steps=1").model, snapshot)
    config.write_text(config.read_text().partition("tokenizer:")[0] + "validate: {prompts: []}")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(hub, "_commit", lambda *_: commit)
    monkeypatch.setattr(hub, "_download", lambda *_: snapshot)

    version = run_inline(config, "name=hub", "predictor.init=team/base@main", *LORA).version
    expected = ("team/base", commit, f"hf download team/base --revision {commit}")
    assert export_adapter(config, version, "name=hub") == expected

    folder = shutil.copytree(snapshot, tmp_path / "a@b")
    version = run_inline(config, f"predictor.init={folder}", *LORA).version
    (folder / "README.md").write_text("Not weights.")
    assert export_adapter(config, version)[:2] == (str(folder), None)
    weights = folder / "model.safetensors"
    save_file({key: tensor + 1 for key, tensor in load_file(weights).items()}, weights)
    with pytest.raises(InputError, match=r"model\.safetensors, which has since changed or gone"):
        export_adapter(config, version)
    assert not Path("adapter").exists()
