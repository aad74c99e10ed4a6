"""Flipped bytes, a full disk, and numbers that blow up."""

import shutil
import subprocess
from pathlib import Path

import pytest

import stagetune
from stagetune.training.registry.verify import verify
from tests.support.commands import command
from tests.support.runs import Recorder, flip_a_byte, interrupted_at, launch_inline, plan_of, ran, run_inline, stage

TRAINING = "finetune-predictor"


@pytest.mark.parametrize("file", ["state.safetensors", "progress.json", "checkpoint.json"])
def test_a_damaged_checkpoint_falls_back_to_the_one_before(toy, undisturbed, file):
    interrupted_at(10, toy)
    before, newest = sorted(toy.parent.glob(".stagetune/work/*/step-*"))[-2:]
    flip_a_byte(newest / file)
    result = run_inline(toy)
    assert stage(result, TRAINING).resumed_from_step == int(before.name.split("-")[1])
    assert Path(result.model, "model.safetensors").read_bytes() == undisturbed


def test_a_damaged_input_is_rebuilt_before_it_is_used(toy):
    rows = Path(stage(run_inline(toy), "cache-data").path, "rows.npy")
    whole = rows.read_bytes()
    flip_a_byte(rows)
    result = run_inline(toy, "seed=1")
    assert ran(result) == ["cache-data", TRAINING, "validate"]
    assert stage(result, "cache-data").reason == "its file rows.npy is damaged"
    assert Path(stage(result, "cache-data").path, "rows.npy").read_bytes() == whole


@pytest.mark.parametrize("victim", ["model.safetensors", "../000001.json"])
def test_a_damaged_model_is_found_by_verify_and_rebuilt_by_the_same_command(toy, undisturbed, victim):
    flip_a_byte(Path(run_inline(toy).model, victim))
    assert len(verify(plan_of(toy).store).problems) == 2  # the artifact, and the version that points at it
    result = run_inline(toy)
    assert (ran(result), result.version) == ([TRAINING], 1)
    assert Path(result.model, "model.safetensors").read_bytes() == undisturbed
    assert verify(plan_of(toy).store).problems == []


def test_a_cached_run_does_not_hand_out_a_damaged_model(toy, undisturbed):
    flip_a_byte(Path(run_inline(toy).model, "model.safetensors"))
    assert Path(run_inline(toy).model, "model.safetensors").read_bytes() == undisturbed


def test_a_streak_of_non_finite_steps_stops_with_advice_and_publishes_nothing(toy):
    launches = []

    def counted(spec, emit):
        launches.append(spec.stage)
        launch_inline(spec, emit)

    with pytest.raises(stagetune.StagetuneError, match=r"(?s)not finite for 20 steps.*lower predictor\.learning_rate"):
        run_inline(toy, "predictor.learning_rate=1e30", "predictor.steps=100", launcher=counted)
    assert launches == [TRAINING]
    assert not list(toy.parent.glob(f".stagetune/artifacts/{TRAINING}/*/*"))


def test_out_of_memory_with_one_sample_ends(toy):
    def starve(_, event):
        if event["kind"] == "step":
            raise MemoryError

    with pytest.raises(stagetune.StagetuneError, match="even with one sample"):
        run_inline(toy, observers=[Recorder(starve)])


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("needs the right to mount a small tmpfs")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_is_named_and_harms_nothing(toy, small_disk):
    store, wide = f"runtime.store={small_disk}/store", "predictor.width=4000"
    run_inline(toy, store)
    (small_disk / "ballast").write_bytes(bytes(shutil.disk_usage(small_disk).free - 400_000))

    failed = command("run", toy, store, wide, status=1)
    assert "the disk is full" in failed.stderr
    assert "Traceback" not in failed.stderr

    (small_disk / "ballast").unlink()
    assert verify(plan_of(toy, store).store).problems == []
    assert ran(run_inline(toy, store)) == []
    assert stage(run_inline(toy, store, wide), TRAINING).resumed_from_step > 0
