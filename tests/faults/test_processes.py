"""Real torchrun jobs, real signals."""

import json
import signal
from pathlib import Path

import pytest

from stagetune.tasks.runtime.launch import job_process
from stagetune.tasks.runtime.launch.launcher import launch
from tests.faults.conftest import RUNTIME
from tests.forecasting.case import write_statistical
from tests.support.commands import command, command_json, finish, job_processes, stages_of, start, wait_until
from tests.support.runs import run_inline, stage
from tests.support.toy import write_toy

TRAINING = "finetune-predictor"


def weights(model):
    return Path(model, "model.safetensors").read_bytes()


@pytest.mark.parametrize(
    ("at", "do", "after"),
    [
        ("step", "kill", 25),
        ("checkpoint", "kill", 3),
        pytest.param("step", "kill launcher", 25, marks=pytest.mark.slow),
        ("step", "hang", 25),
    ],
)
def test_a_job_that_dies_or_hangs_is_retried_from_its_checkpoint(toy, fault, undisturbed, at, do, after):
    planted = fault(at, do, after=after)
    impatient = ["runtime.stall_timeout=5s"] * (do == "hang")
    document = command_json("run", toy, *impatient, env=planted.environment())
    assert planted.fired()
    assert 0 < stages_of(document)[TRAINING]["resumed_from_step"] <= 12
    assert weights(document["model"]) == undisturbed
    assert not job_processes(toy.parent)


@pytest.mark.slow
def test_a_kept_torchrun_that_dies_as_it_is_handed_a_job_is_replaced(tmp_path, monkeypatch):
    jobs, hand_over = [], job_process._Torchrun.start

    def dying_at_the_second(torchrun, folder):
        jobs.append(folder)
        if len(jobs) == 2:
            torchrun._process.kill()
        hand_over(torchrun, folder)

    monkeypatch.setattr(job_process._Torchrun, "start", dying_at_the_second)
    result = run_inline(write_statistical(tmp_path), launcher=launch)
    assert len(jobs) == 3 and result.promoted


@pytest.mark.parametrize(("name", "status"), [("SIGTERM", 143), ("SIGINT", 130), ("SIGKILL", -signal.SIGKILL)])
def test_stopping_the_flow_checkpoints_and_leaves_nothing_behind(toy, fault, undisturbed, name, status):
    rarely = ("runtime.checkpoint_every=1h", "retention.best=0")
    stopped = command("run", toy, *rarely, env=fault("step", f"{name} flow", after=14).environment(), status=status)
    assert "Traceback" not in stopped.stderr
    if name == "SIGKILL":
        wait_until(lambda: not job_processes(toy.parent))
    assert not job_processes(toy.parent)

    result = run_inline(toy)  # a stale lease would hold it up
    assert stage(result, TRAINING).resumed_from_step == 8  # whose validation had to wait
    assert weights(result.model) == undisturbed


@pytest.mark.slow
def test_a_stop_during_a_step_that_outlasts_the_grace_period_keeps_the_steps_before(toy, fault, undisturbed):
    rarely = ("runtime.checkpoint_every=1h", "retention.best=0")
    planted = fault("step", "stop the flow and go on for long", after=12)
    command("run", toy, *rarely, env=planted.environment(), status=143)
    result = run_inline(toy)
    assert stage(result, TRAINING).resumed_from_step == 6
    assert weights(result.model) == undisturbed


@pytest.mark.parametrize("at", ["upload", "manifest"])
def test_a_kill_while_publishing_leaves_no_artifact(toy, fault, undisturbed, at):
    command("run", toy, env=fault(at, "kill", after=at == "upload").environment(), status=-signal.SIGKILL)
    result = run_inline(toy)
    assert (stage(result, TRAINING).status, stage(result, TRAINING).resumed_from_step) == ("ran", 20)
    assert weights(result.model) == undisturbed
    attempts = [path for path in Path(result.model).parent.iterdir() if path.is_dir()]
    assert attempts == [Path(result.model)]


@pytest.mark.slow
def test_retries_are_bounded(toy, fault):
    planted = fault("step", "kill", times=9)
    failed = command("run", toy, "runtime.retries=1", env=planted.environment(), status=1)
    assert planted.fired() == 2
    assert "killed by SIGKILL" in failed.stderr


@pytest.mark.slow
def test_a_kill_on_one_rank_of_two_changes_nothing(toy, fault, tmp_path):
    twin = command_json("run", write_toy(tmp_path / "twin", RUNTIME), "runtime.processes=2")
    document = command_json(
        "run", toy, "runtime.processes=2", env=fault("step", "kill", after=12, rank=1).environment()
    )
    assert stages_of(document)[TRAINING]["resumed_from_step"] > 0
    assert weights(document["model"]) == weights(twin["model"])


def test_an_error_on_one_rank_is_reported_as_it_is_and_not_retried(toy, fault):
    planted = fault("step", "raise", after=12, rank=1, times=9)
    document = command_json("run", toy, "runtime.processes=2", env=planted.environment(), status=1)
    assert "rank 1: ValueError: planted on purpose" in document["error"]
    assert planted.fired() == 1
    assert [stages_of(document)[name]["status"] for name in (TRAINING, "validate")] == ["failed", "skipped"]
    assert not job_processes(toy.parent)

    # Its checkpoint serves another number of processes too, and the manifest says so.
    result = run_inline(toy, "runtime.micro_batch=3")
    manifest = Path(result.model).with_name("000001.json").read_text()
    assert stage(result, TRAINING).resumed_from_step > 0
    assert '"processes": 2' in manifest
    assert '"processes": 1' in manifest


def test_a_nan_on_one_rank_is_skipped_by_both(toy, fault):
    planted = fault("step", "nan", after=5, rank=1)
    document = command_json("run", toy, "runtime.processes=2", env=planted.environment())
    assert document["warnings"] == ["1 predictor steps were skipped because they were not finite."]
    assert document["metrics"]["model"]["loss"] < 1.5


def test_out_of_memory_relaunches_smaller_and_is_remembered(toy, fault):
    document = command_json("run", toy, env=fault("step", "allocate", after=25).environment())
    assert stages_of(document)[TRAINING]["resumed_from_step"] > 0
    next_week = run_inline(toy, "seed=1")
    for model in (document["model"], next_week.model):
        assert '"rows": 2' in Path(model).with_name("000001.json").read_text()


def test_two_racing_runs_train_once(toy, undisturbed):
    racers = [start("run", toy, "--json") for _ in range(2)]
    outputs = [finish(racer).stdout for racer in racers]
    assert sum(json.loads(output)["promoted"] for output in outputs) == 1
    trained = list(toy.parent.glob(f".stagetune/artifacts/{TRAINING}/*/*/model.safetensors"))
    assert [path.read_bytes() for path in trained] == [undisturbed]
    assert sorted(stages_of(json.loads(output))[TRAINING]["status"] for output in outputs) == ["cached", "ran"]
