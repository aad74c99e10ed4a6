"""`make gpu-check`: every model on a real GPU."""

import warnings
from contextlib import contextmanager

import pytest
import torch

import stagetune
from stagetune.tasks.runtime.launch.job_process import warm_torchrun
from stagetune.training.engine.world import World
from tests.devices.every_model import (
    WAITS,
    assert_same_prediction,
    case_and_overrides,
    head_losses,
    predict,
    steps,
    with_every_weight,
)
from tests.support.faults import Fault, launch_with_fault
from tests.support.runs import files_of, ran, run_inline, stage

pytestmark = pytest.mark.slow
CUDA, PREDICTOR = torch.device("cuda", 0), "finetune-predictor"
LORA = "predictor.lora={rank: 2}"


@contextmanager
def real_waits():
    with warnings.catch_warnings(record=True) as waits:
        warnings.simplefilter("ignore")
        warnings.filterwarnings("always", "called a synchronizing CUDA operation")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield waits
        finally:
            torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("name", WAITS)
def test_a_step_gives_the_cpus_numbers(trained, name):
    expected = steps(trained(name), World())
    for section, step in steps(trained(name), World(CUDA)).items():
        assert step.numbers == pytest.approx(expected[section].numbers, rel=1e-3)


@pytest.mark.parametrize("name", WAITS)
def test_a_step_seldom_waits(trained, name):
    run = trained(name)
    with real_waits() as waits:
        found = steps(run, World(CUDA, "bf16"), waits)
    for step in found.values():
        assert 1 <= len(step.waits) <= WAITS[name], [f"{wait.filename}:{wait.lineno}" for wait in step.waits]


@pytest.mark.parametrize("name", WAITS)
def test_a_prediction_is_the_cpus(trained, name):
    assert_same_prediction(predict(trained(name), CUDA), predict(trained(name), torch.device("cpu")))


def test_the_heads_stage_gives_the_cpus_losses(trained, tmp_path):
    expected = head_losses(trained("kronos"), World(), tmp_path / "cpu")
    assert head_losses(trained("kronos"), World(CUDA), tmp_path / "gpu") == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("name", ["kronos", "bolt", "chronos2"])
def test_the_whole_ladder_serves_the_cpus_forecast(trained, name, tmp_path):
    run = with_every_weight(trained(name), tmp_path / "model")
    assert_same_prediction(predict(run, CUDA), predict(run, torch.device("cpu")))


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        *((name, f"precision={precision}") for name in WAITS for precision in ("fp32", "bf16", "fp16")),
        *((name, LORA) for name in ("kronos", "chronos2", "causal-lm")),
        *((name, "runtime.compile=true") for name in ("kronos", "causal-lm")),
    ],
)
def test_a_killed_run_resumes_to_the_same_bytes(name, setting, request, tmp_path, monkeypatch):
    case, overrides = case_and_overrides(name, request)
    overrides += [setting, "runtime.device=cuda:0", "runtime.checkpoint_every=3", "runtime.retries=0"]

    def run(folder):
        with warm_torchrun():
            return run_inline(config[folder], *overrides, launcher=launch_with_fault)

    config = {folder: case.write(tmp_path / folder) for folder in ("whole", "killed")}
    whole = run("whole")
    assert not [warning for warning in whole.warnings if "other bytes" in warning or "not finite" in warning]

    monkeypatch.setenv("FAULT", Fault("step", "kill", str(tmp_path / "fired"), after=8).environment()["FAULT"])
    with pytest.raises(stagetune.StagetuneError, match="killed by SIGKILL"):
        run("killed")
    resumed = run("killed")
    assert 0 < stage(resumed, PREDICTOR).resumed_from_step <= 8
    assert files_of(resumed, *ran(whole)) == files_of(whole, *ran(whole))
