"""Installed as users install it, Stagetune runs in a folder outside the checkout."""

import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from tests.forecasting.case import write_statistical
from tests.support.commands import command, command_json, stages_of
from tests.support.paths import ROOT

SOURCES = ("stagetune", "deployments", "flows", "tasks", "training", "pyproject.toml", "README.md", "LICENSE")
ALONE = {"PYTHONPATH": "", "HF_HUB_OFFLINE": "1", "PYTHONDONTWRITEBYTECODE": ""}


def call(*words, cwd=None):
    done = subprocess.run(list(map(str, words)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def install(requirement, folder):
    """Into a new environment that borrows this one's libraries, though not its editable Stagetune."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    pip = (sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile", "--no-build-isolation")
    call(*pip, "--target", packages, requirement)
    (packages / "libraries.pth").write_text(site.getsitepackages()[0])
    assert {path.name.partition("-")[0] for path in packages.iterdir()} == {"bin", "libraries.pth", "stagetune"}
    return (folder / "bin/python", packages / "bin/stagetune")


@pytest.fixture
def checkout(tmp_path):
    (checkout := tmp_path / "checkout").mkdir()
    for name in SOURCES:
        call("cp", "-RP", ROOT / name, checkout)
    for cache in list(checkout.rglob("__pycache__")):
        shutil.rmtree(cache, ignore_errors=True)
    call("git", "init", cwd=checkout)
    call("git", "add", ".", cwd=checkout)
    call("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "test", cwd=checkout)
    return checkout


@pytest.mark.slow
def test_a_wheel_launches_jobs_and_writes_a_report(checkout, tmp_path):
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", checkout)
    program, config = (
        install(next(tmp_path.glob("dist/*.whl")), tmp_path / "wheel"),
        write_statistical(tmp_path / "bars"),
    )
    document = command_json("run", config, program=program, cwd=config.parent, env=ALONE)
    assert stages_of(document)["validate"]["status"] == "ran"
    assert Path(document["report"]).is_file()


@pytest.mark.slow
def test_the_demo_runs_from_a_git_url(checkout, tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    demo = command("demo", program=install(f"git+file://{checkout}", tmp_path / "git"), cwd=elsewhere, env=ALONE)
    assert "toy-sized model" in demo.stdout
    assert demo.stderr == ""
    forecast = elsewhere / "stagetune-demo/forecast.csv"
    assert {"close_q50", "range_q50", "volume_q50"} <= set(forecast.read_text().splitlines()[0].split(","))
    assert forecast.with_suffix(".png").is_file()
