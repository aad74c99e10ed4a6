import json
import sys
from functools import partial
from pathlib import Path

import psutil
import pytest

from stagetune.tasks.runtime.launch import refresh
from stagetune.training.base.errors import InputError, StagetuneError
from stagetune.training.config.select import flatten
from stagetune.training.pipeline.loading import config_from_overrides
from stagetune.training.recipes import RECIPES
from tests.support.commands import wait_until
from tests.support.runs import plan_of, ran, run_inline

refresh_data = partial(refresh.refresh_data, is_deployed=True)


def refreshing(toy, script, *arguments):
    (toy.parent / "update.py").write_text(script)
    command = json.dumps([sys.executable, "-S", "update.py", *arguments])
    toy.write_text(toy.read_text().replace("rows.json}", f"rows.json, refresh: {command}}}"))
    return toy


def test_it_runs_beside_the_config_with_no_shell(toy, monkeypatch):
    monkeypatch.setenv("PYTHONSAFEPATH", "1")  # as under `up`
    (toy.parent / "vendor.py").write_text("")
    said, script = [], "import sys, vendor; print(sys.argv[1:]); print('1%\\r100%', end='', file=sys.stderr)"
    refresh_data(refreshing(toy, script, "$HOME; touch x", "*", 5), [], said.append)
    assert said[1:] == ["data.refresh: ['$HOME; touch x', '*', '5']", "data.refresh: 100%"]


def test_a_failure_has_its_status_and_last_lines_and_no_secret(toy, monkeypatch):
    monkeypatch.setenv("ALERTS", "slack://s3cret/path")
    script = "import os; print(*range(1000), os.environ['ALERTS'], sep='\\n'); raise SystemExit(3)"
    said = []
    with pytest.raises(StagetuneError, match=r"(?s)^data\.refresh: .*status 3.*999") as failure:
        refresh_data(refreshing(toy, script, "--key=s3cret"), ["notify=ALERTS"], said.append)
    assert "s3cret" not in f"{failure.value} {said}"
    assert len(said) < 300


def test_one_that_hangs_is_stopped_with_its_children(toy):
    script = "import os, time; child = os.fork(); child and print(child); time.sleep(600)"
    said = []
    with pytest.raises(StagetuneError, match="printed nothing for 2s"):
        refresh_data(refreshing(toy, script), ["runtime.stall_timeout=2s"], said.append)
    child = int(said[-1].split()[-1])
    wait_until(lambda: not psutil.pid_exists(child) or psutil.Process(child).status() == psutil.STATUS_ZOMBIE)


@pytest.mark.parametrize("typed", ["data.refresh=[touch, x]", "data={refresh: [touch, x]}", {"data": {"refresh": "w"}}])
def test_an_override_can_skip_the_command_but_not_name_one(toy, typed):
    refreshing(toy, "raise SystemExit(1)")
    with pytest.raises(InputError, match="cannot name a command"):
        refresh_data(toy, typed, pytest.fail)
    refresh_data(toy, "data.refresh=null", pytest.fail)


def test_another_config_that_a_run_names_brings_no_command(toy):
    refresh_data(refreshing(toy, "open('ran', 'w')"), [], print, is_deployed=False)
    assert not (toy.parent / "ran").exists()


@pytest.mark.parametrize(
    ("command", "fix"), [("python update.py", "no shell"), ("[w, 1.10]", "quote"), ("./gone.sh", "cannot be run")]
)
def test_what_is_not_a_command_is_refused(toy, command, fix):
    toy.write_text(toy.read_text().replace("rows.json}", f"rows.json, refresh: {command}}}"))
    with pytest.raises(InputError, match=fix):
        refresh_data(toy, [], print)


def test_it_is_in_no_key_and_no_stored_model(toy):
    result = run_inline(refreshing(toy, "raise SystemExit(1)"))
    assert ran(run_inline(toy, "data.refresh=null")) == []
    assert "refresh" not in plan_of(toy).champion.config["data"]
    assert not any(b"update.py" in file.read_bytes() for file in Path(result.model).rglob("*") if file.is_file())


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_recipe_takes_it_and_keeps_it_from_its_stages(recipe):
    config = config_from_overrides(RECIPES, [f"recipe={recipe}", "data.path=x", "data.refresh=[w]", "notify=A"])[1]
    assert config.data.refresh == ["w"]
    assert not flatten(config).keys() & {"data.refresh", "notify"}
