"""The commands as scripts see them: JSON, exit status and error text."""

import json

import pytest

import stagetune
from tests.forecasting.case import CASE
from tests.support.commands import REAL, command, command_json, imported_by, stages_of
from tests.support.runs import run_inline


def test_the_public_api_is_what_the_docs_declare():
    assert stagetune.__all__ == [
        "InputError",
        "StagetuneError",
        "backtest",
        "load",
        "plan",
        "risk",
        "run",
        "score",
        "sweep",
        "walk_forward",
    ]


@pytest.mark.parametrize(
    ("arguments", "heavy"),
    [(["--help"], {"numpy", "pydantic", "prefect", "torch"}), (["plan", "{config}"], {"pandas", "torch"})],
)
def test_quick_commands_import_nothing_heavy(tmp_path, arguments, heavy):
    config = CASE.write(tmp_path)
    assert not heavy & imported_by(*(word.format(config=config) for word in arguments))


def test_a_bad_config_exits_2_with_a_few_lines_and_a_traceback_only_on_request(toy):
    plain = command("run", toy, "predictor.stepz=1", "--json", status=2)
    assert plain.stderr == "Error: override predictor.stepz: unknown key\nFix: did you mean predictor.steps?\n"
    assert json.loads(plain.stdout) == {"error": plain.stderr.removeprefix("Error: ").strip()}
    assert "Traceback" in command("run", toy, "predictor.stepz=1", "--debug", status=2).stderr


def test_bad_data_exits_2_and_names_the_stage_that_failed(toy):
    toy.with_name("rows.json").write_text("nonsense")
    document = command_json("run", toy, status=2)
    assert document["error"] == "rows.json: these are not rows\nFix: write JSON"
    assert [stage["status"] for stage in document["stages"]] == ["failed"] + ["skipped"] * 5


def test_run_and_plan_print_one_json_document(toy):
    first = run_inline(toy)
    document = command_json("run", toy)
    assert {"name", "stages", "model", "report", "promoted", "metrics", "versus"} <= document.keys()
    assert "error" not in document
    assert (document["model"], document["metrics"]) == (first.model, first.metrics)
    assert {"name", "status", "reason", "key", "path", "seconds", "resumed_from_step"} <= document["stages"][0].keys()
    planned = stages_of(command_json("plan", toy, "predictor.steps=21"))
    assert (planned["cache-data"]["status"], planned["finetune-predictor"]["status"]) == ("cached", "pending")


def test_the_registry_and_store_commands(toy):
    run_inline(toy)
    run_inline(toy, "predictor.steps=2")
    assert "not promoted" in command("models", "list", toy).stdout
    assert command("models", "promote", toy, "2").stdout == "Version 2 is the champion.\n"
    command("models", "export", toy, cwd=toy.parent)
    assert (toy.parent / "toy-v2/model.safetensors").is_file()
    assert command("models", "rollback", toy).stdout == "Version 1 is the champion again.\n"
    assert [version["role"] for version in command_json("models", "list", toy)["versions"]] == [
        "champion",
        "rolled back",
    ]
    assert "there is no version 9" in command("models", "promote", toy, "9", status=2).stderr

    assert command_json("store", "gc", toy, "--dry-run")["paths"] == []
    assert "All intact" in command("store", "verify", toy).stdout
    next(toy.parent.glob(".stagetune/artifacts/cache-data/*/*/rows.npy")).write_text("")
    assert "rows.npy" in command_json("store", "verify", toy, status=1)["problems"][0]


def test_init_writes_a_config_that_plans_and_never_overwrites_one(tmp_path):
    CASE.write(tmp_path)
    written = command("init", "data", "-o", "configs/mine.yaml", program=REAL, cwd=tmp_path)
    assert "stagetune run configs/mine.yaml" in written.stdout
    offline = ["predictor.init=scratch:tiny", "tokenizer.init=scratch:tiny"]
    assert stagetune.plan(tmp_path / "configs/mine.yaml", offline)["stages"][0]["status"] == "pending"
    again = command("init", "data", "-o", "configs/mine.yaml", program=REAL, cwd=tmp_path, status=2)
    assert "already exists" in again.stderr
    refused = command("init", "data", "notify=json://s3cret@127.0.0.1/", cwd=tmp_path, status=2).stderr
    assert "notify" in refused and "s3cret" not in refused and not (tmp_path / "data.yaml").exists()


def test_the_python_api_reruns_and_predicts(tmp_path):
    import pandas as pd

    config = CASE.write(tmp_path)
    first = run_inline(config)
    assert stagetune.run(config, {"runtime": {"retries": 0}})["metrics"] == first.metrics
    assert stagetune.plan(config, {"predictor.steps": 13})["stages"][4]["reason"] == "predictor.steps: 12 -> 13"
    bars = pd.read_csv(tmp_path / "data/AAA.csv")
    by_config, by_folder = (stagetune.load(model).predict(bars) for model in (config, first.model))
    assert set(by_config.pop("version")) == {1}
    assert by_folder.pop("version").isna().all()  # a bare folder does not know its number
    assert by_config.equals(by_folder)


def test_upstreams_flags_are_refused_by_name_where_they_mean_nothing(toy):
    refused = command("run", toy, "--skip-basemodel", "--skip-existing", status=2)
    assert "--skip-existing: this flag comes from upstream" in refused.stderr
