"""A user's own recipe, from their own package."""

import ast
import json
import shutil

import pytest

import stagetune
from tests.support.commands import REAL, command, command_json
from tests.support.paths import ROOT
from tests.support.runs import ran, run_inline
from tests.support.toy import write_rows

EXAMPLE = ROOT / "examples/regression"


def test_the_example_trains_and_predicts_from_a_package_of_its_own(tmp_path):
    shutil.copytree(EXAMPLE, tmp_path / "site/mine")
    write_rows(tmp_path)
    (tmp_path / "mine.yaml").write_text("recipe: mine.recipe:RECIPE\ndata: {path: rows.json}\npredictor: {steps: 100}")
    (tmp_path / "inputs.json").write_text("[[1, 0, 0], [0, 0.5, 0]]")
    options = {"program": REAL, "cwd": tmp_path, "env": {"PYTHONPATH": f"{ROOT}:{tmp_path / 'site'}"}}
    result = command_json("run", "mine.yaml", "runtime.micro_batch=8", **options)
    assert result["promoted"]
    answers = json.loads(command("predict", result["model"], "inputs.json", **options).stdout)
    assert answers == pytest.approx([1, -1], abs=0.3)


def test_the_example_uses_only_what_is_published():
    nodes = [node for file in EXAMPLE.glob("*.py") for node in ast.walk(ast.parse(file.read_text()))]
    ours = [node for node in nodes if isinstance(node, ast.ImportFrom) and node.module.startswith("stagetune")]
    assert {node.module for node in ours} == {"stagetune", "stagetune.recipe", "stagetune.trainer"}
    for node in ours:
        assert {alias.name for alias in node.names} <= set(__import__(node.module, fromlist=["__all__"]).__all__)


def test_two_recipes_in_one_store_share_no_artifact(toy):
    first = ran(run_inline(toy))
    assert ran(run_inline(toy, "name=other")) == []
    assert ran(run_inline(toy, "name=third", "recipe=examples.regression.recipe:RECIPE")) == first


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("nowhere:RECIPE", "cannot be imported.*PYTHONPATH"),
        ("json:loads", "is not a recipe"),
        ("x", "module:attribute"),
    ],
)
def test_a_wrong_name_is_explained(toy, name, expected):
    with pytest.raises(stagetune.InputError, match=f"(?s){expected}"):
        stagetune.plan(toy, {"recipe": name})
