"""Installed as users install it, the demo runs in a folder outside the checkout."""

import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

from tests.support.commands import command, command_json, stages_of
from tests.support.paths import ROOT

SOURCES = ("stagetune", "deployments", "flows", "tasks", "training", "pyproject.toml", "README.md", "LICENSE")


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


def test_the_demo_runs_from_a_wheel_and_from_a_git_url(tmp_path):
    checkout, elsewhere = tmp_path / "checkout", tmp_path / "elsewhere"
    checkout.mkdir()
    elsewhere.mkdir()
    for name in SOURCES:
        call("cp", "-RP", ROOT / name, checkout)
    for cache in list(checkout.rglob("__pycache__")):
        shutil.rmtree(cache, ignore_errors=True)
    call("git", "init", cwd=checkout)
    call("git", "add", ".", cwd=checkout)
    call("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "test", cwd=checkout)
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path / "dist", checkout)
    options = {"cwd": elsewhere, "env": {"PYTHONPATH": "", "HF_HUB_OFFLINE": "1"}}

    from_wheel = install(next(tmp_path.glob("dist/*.whl")), tmp_path / "wheel")
    demo = command("demo", program=from_wheel, **options)
    assert "toy-sized model" in demo.stdout
    assert demo.stderr == ""
    forecast = elsewhere / "stagetune-demo/forecast.csv"
    assert {"close_q50", "range_q50", "volume_q50"} <= set(forecast.read_text().splitlines()[0].split(","))
    assert forecast.with_suffix(".png").is_file()

    # The same demo again, with one model stage to redo, shows that this installation can launch jobs too.
    shutil.rmtree(elsewhere / "stagetune-demo/.stagetune/artifacts/probe-batch-size")
    shutil.rmtree(elsewhere / "stagetune-demo/.stagetune/artifacts/report")
    document = command_json("demo", program=install(f"git+file://{checkout}", tmp_path / "git"), **options)
    assert stages_of(document)["probe-batch-size"]["status"] == "ran"
    assert Path(document["report"]).is_file()
