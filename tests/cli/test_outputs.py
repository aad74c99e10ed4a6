"""What commands write replaces nothing of the user's, appears whole, and is not taken for data."""

import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
import yaml
from typer.testing import CliRunner

from stagetune import InputError, StagetuneError
from stagetune.cli.main import app
from stagetune.tasks.runtime.drivers.finetune import prepare
from stagetune.training.base.errors import explain
from tests.forecasting.case import CASE
from tests.forecasting.made_up import walk
from tests.forecasting.reading.support import read_bars
from tests.support.charts import blank_charts
from tests.support.commands import REAL
from tests.support.disk import disk_full_after
from tests.support.paths import ROOT
from tests.support.runs import plan_of, ran, run_inline


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    config = CASE.write(tmp_path_factory.mktemp("trained"))
    with blank_charts():
        run_inline(config, "warm_start=true")
    return config


@pytest.fixture
def prices(trained, tmp_path, monkeypatch):
    """A copy of the trained config's folder, as the working folder."""
    shutil.copytree(trained.parent, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return Path(trained.name)


def test_a_forecast_replaces_no_prices_whether_or_not_a_config_names_them(prices, tmp_path):
    command("models", "export", prices, "model")
    Path("link.csv").symlink_to("data/BBB.csv")
    before = contents(tmp_path)
    for model in (prices, "model"):
        for option, name in (("-o", "data/BBB.csv"), ("--save-paths", "data/BBB.csv"), ("-o", "link.csv")):
            with pytest.raises(InputError, match="would replace"):
                command("predict", model, "data/AAA.csv", option, name)
    assert contents(tmp_path) == before


def test_no_recipe_writes_over_data_a_config_a_model_or_the_store(toy, monkeypatch):
    monkeypatch.chdir(toy.parent)
    stored = Path(run_inline(toy).model)
    command("models", "export", toy, "model")
    Path("in.json").write_text("[[1, 2, 3]]")
    before = contents(toy.parent)
    event = ".stagetune/names/toy/events/000001.json"
    for name in ("rows.json", toy, "model/model.safetensors", stored / "model.safetensors", stored / "new", event):
        with pytest.raises(InputError, match=r"would replace|belongs to the store"):
            command("predict", toy, "in.json", "-o", name)
    with pytest.raises(InputError, match=r"would change predictor\.init"):
        command("predict", toy, "in.json", "predictor.init=model", "-o", "model/new.json")
    with pytest.raises(InputError, match="belongs to the store"):
        command("models", "export", toy, stored / "copy")
    assert contents(toy.parent) == before

    Path("rows.json").unlink()
    for _ in range(2):
        assert command("predict", toy, "in.json", "-o", "out.json").exit_code == 0


def test_predict_tells_of_another_configs_model(toy, monkeypatch):
    monkeypatch.chdir(toy.parent)
    run_inline(toy)
    Path("in.json").write_text("[[1, 2, 3]]")
    assert len(command("predict", toy, "in.json", "-o", "out.json").stderr.splitlines()) == 1
    shutil.copy(toy, "other.yaml")
    assert f"trained by {toy}" in command("predict", "other.yaml", "in.json", "name=toy", "-o", "out.json").stderr


@pytest.mark.parametrize("recipe", ["translation", "causal_lm", "grapher"])
def test_no_text_output_becomes_data_and_nothing_is_read_before_that_is_said(recipe, tmp_path, monkeypatch):
    shutil.unpack_archive(ROOT / "tests/compatibility/format-1.zip", tmp_path)
    monkeypatch.chdir(tmp_path / recipe)
    (config,) = Path().glob("*.yaml")
    Path("texts").mkdir()
    Path("link").symlink_to("texts")
    config.write_text(yaml.safe_dump(yaml.safe_load(config.read_text()) | {"data": {"path": "elsewhere"}}))
    before = contents(tmp_path)
    for setting, output in [
        ("data.path=texts", "texts/week 2/out.jsonl"),
        ("data.path=texts", "link/out.jsonl"),
        ("data.path=*.jsonl", "out.jsonl"),
        ("data.split.test=link", "texts/out.jsonl"),
    ]:
        with pytest.raises(InputError, match="would read this as data"):
            command("predict", config, "missing.txt", setting, "-o", output)
    with pytest.raises(InputError, match="would read this as data"):
        command("models", "export", config, "texts/model", "data.path=texts")
    with pytest.raises(InputError, match="would read this as data"):
        command("init", "texts", "--recipe", recipe.replace("_", "-"), "-o", "texts/settings.json")
    assert contents(tmp_path) == before


def test_an_export_knows_its_configs_data_and_a_redirection_is_an_output(toy, monkeypatch):
    monkeypatch.chdir(toy.parent)
    Path("data").mkdir()
    Path("rows.json").rename("data/rows.json")
    toy.write_text(toy.read_text().replace("rows.json", "data"))
    run_inline(toy)
    command("models", "export", toy, "model")
    Path("in.json").write_text("[[1, 2, 3]]")
    with pytest.raises(InputError, match="would read this as data"):
        command("predict", "model", "in.json", "-o", "data/out.json")
    with pytest.raises(InputError, match="would read this as data"):
        prepare(toy, ["tracking.comet={offline: true, offline_folder: data/comet}"], ())
    with Path("data/out.json").open("wb") as output:
        refused = subprocess.run([*REAL, "predict", toy, "in.json"], stdout=output, stderr=subprocess.PIPE, check=False)
    assert (refused.returncode, Path("data/out.json").read_bytes()) == (2, b"")
    assert b"would read this as data" in refused.stderr


@pytest.mark.parametrize(
    "overrides", [["deliver.predictor=shapes"], ["deliver.predictor=out", "deliver.tokenizer=out"]]
)
def test_delivery_replaces_neither_the_starting_model_nor_itself(prices, overrides):
    before = contents(Path("shapes"))
    with pytest.raises(InputError, match=r"would change predictor\.init|replace each other"):
        run_inline(prices, "warm_start=true", *overrides)
    assert contents(Path("shapes")) == before


def test_on_a_full_disk_nothing_is_left_half_written_and_the_output_is_blamed(prices, tmp_path):
    command("predict", prices, "data", "-o", "last.csv")
    before = contents(tmp_path)
    attempts = {
        "last.csv": ("predict", prices, "data/AAA.csv", "--horizon", 400, "--paths", 2, "-o", "last.csv"),
        "model": ("models", "export", prices, "model"),
    }
    for name, arguments in attempts.items():
        with disk_full_after(25_000 if name == "last.csv" else 100), pytest.raises(Exception) as failure:
            command(*arguments)
        assert str(explain(failure.value)).splitlines()[0].endswith(f"{name}: cannot be written: the disk is full")
    assert contents(tmp_path) == before


def test_init_on_a_full_disk_leaves_nothing_in_the_way_of_a_retry(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("pairs.tsv").write_text("".join(f"ein Satz {number}\ta sentence {number}\n" for number in range(50)))
    with disk_full_after(0), pytest.raises(StagetuneError, match=r"pairs\.yaml: cannot be written: the disk is full"):
        command("init", "pairs.tsv", "--recipe", "translation")
    assert command("init", "pairs.tsv", "--recipe", "translation").exit_code == 0


@pytest.mark.charts
def test_results_saved_among_the_prices_are_not_new_data(prices):
    bars = read_bars("data")
    for _ in range(2):
        command(
            "predict", prices, "data", "-o", "data/next.csv", "--save-paths", "data/paths.pq", "--plot", "data/a.svg"
        )
    theirs = pd.DataFrame({"symbol": ["AAA"], "origin": ["2024-01-05"], "step": 1, "last_close": 9.0, "close_q50": 9.5})
    tables = {
        "wide": pd.read_csv("data/next.csv").assign(origin="2024-01-05", step=1, last_close=9.0, version=1, flags=""),
        "theirs": theirs,
        "scores": pd.DataFrame({"month": ["2024-01-01"], "count": 4, "crps": 0.1, "mae": 0.2, "pinball": 0.3}),
        "backtest": pd.DataFrame({"origin": ["2024-01-05"], "gross_return": 0.1, "net_return": 0.09, "turnover": 2.0}),
    }
    for name, table in tables.items():
        table.to_parquet(f"data/{name}.parquet", index=False)
        for suffix in (".csv", ".csv.gz", ""):
            table.to_csv(f"data/{name}{suffix}", index=False)
    Path("data/titled.csv").write_text("Next week\n\n" + Path("data/next.csv").read_text())
    theirs.to_csv("data/excel.txt", index=False, sep="\t", encoding="utf-16")
    for _ in range(2):  # the second run goes by what the first remembered
        assert ran(run_inline(prices, "warm_start=true")) == []
    pd.testing.assert_frame_equal(read_bars("data"), bars)

    walk(50).assign(weight=1.0, net_return=0.0).to_csv("data/CCC.csv", index=False)
    assert plan_of(prices).preview()[0].reason == "data: CCC.csv added"


def test_the_demo_replaces_no_file_and_keeps_edits(tmp_path, monkeypatch):
    monkeypatch.setattr("stagetune.cli.running._run", lambda *_: None)
    monkeypatch.setattr("stagetune.cli.running._demo_forecast", lambda *_: None)
    (mine := tmp_path / "GOOG.csv").write_text("mine")
    with pytest.raises(InputError, match="would replace"):
        command("demo", "--folder", tmp_path)
    assert contents(tmp_path) == {mine: b"mine"}
    mine.unlink()
    command("demo", "--folder", tmp_path)
    (config := tmp_path / "demo-kronos.yaml").write_text("edited")
    command("demo", "--folder", tmp_path)
    assert config.read_text() == "edited"
