"""Slurm's limits on memory and time, without a cluster. `make slurm-test` has one."""

import sys
from pathlib import Path

import pytest

from stagetune.training.base.errors import OutOfMemoryError, TransientError
from stagetune.training.config import hardware
from stagetune.training.config.schema import Runtime
from tests.support.faults import launch_with_fault
from tests.support.runs import launch_inline, run_inline

LIMIT = 123 << 20
V2_JOB = "/system.slice/slurmstepd.scope/job_7"
CGROUPS = {
    "v1": {
        "/proc/self/cgroup": "5:cpu,cpuacct:/\n4:memory:/slurm/uid_1/job_7/step_0/task_0\n0::/\n",
        "/sys/fs/cgroup/memory/slurm/uid_1/job_7/step_0/task_0/memory.limit_in_bytes": "9223372036854771712\n",
        "/sys/fs/cgroup/memory/slurm/uid_1/job_7/memory.limit_in_bytes": f"{LIMIT}\n",
    },
    "v2": {
        "/proc/self/cgroup": f"0::{V2_JOB}/step_0/user/task_0\n",
        f"/sys/fs/cgroup{V2_JOB}/step_0/user/task_0/memory.max": "max\n",
        f"/sys/fs/cgroup{V2_JOB}/memory.max": f"{LIMIT}\n",
    },
    "a container": {"/proc/self/cgroup": "0::/docker/abc\n", "/sys/fs/cgroup/memory.max": f"{LIMIT}\n"},
}


@pytest.mark.parametrize("layout", CGROUPS)
def test_the_memory_limit_is_found_wherever_the_cgroup_has_it(monkeypatch, layout):
    def read_text(path):
        if str(path) not in CGROUPS[layout]:
            raise FileNotFoundError(path)
        return CGROUPS[layout][str(path)]

    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_text", read_text)
        found = hardware.memory_limit(Runtime())
    assert found == LIMIT


ON_A_NODE_WHOSE_KERNEL_KILLS = """
import itertools, os, pathlib, runpy, sys
kills, real = itertools.count(), pathlib.Path.read_text
pathlib.Path.read_text = lambda p, **k: f"oom_kill {next(kills)}" if str(p) == "/proc/vmstat" else real(p, **k)
os.environ["SLURM_NODEID"] = "0"
module, sys.argv[1:] = sys.argv[-2], sys.argv[-1:]
runpy.run_module(module, run_name="__main__")
"""
SLURMS_OWN_WORDS = """
raise SystemExit("slurmstepd: error: Detected 1 oom_kill event in StepId=7.0. Some of the step tasks have been OOM Killed.")
"""  # noqa: E501


@pytest.mark.parametrize("srun", [ON_A_NODE_WHOSE_KERNEL_KILLS, SLURMS_OWN_WORDS], ids=["kernel", "slurm"])
def test_a_kill_for_memory_on_another_host_is_known_as_one(toy, tmp_path, monkeypatch, fault, srun):
    (tmp_path / "srun").write_text(f"#!{sys.executable}{srun}")
    (tmp_path / "srun").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("FAULT", fault("step", "kill").environment()["FAULT"])
    raised = []

    def first_on_slurm(spec, emit):
        if not raised:
            with pytest.raises(OutOfMemoryError) as error:
                launch_with_fault(spec, emit)
            raised.append(error)
        launch_inline(spec, emit)

    run_inline(toy, "runtime.slurm.partition=main", launcher=first_on_slurm)
    assert raised


def limited_to(steps, attempts):
    def launcher(spec, emit):
        def counting(event):
            emit(event)
            taken.extend([event] * (event["kind"] == "step"))
            if len(taken) == steps:
                raise TransientError("CANCELLED DUE TO TIME LIMIT")

        taken = []
        attempts.append(spec.stage)
        launch_inline(spec, counting)

    return launcher


def test_time_limits_use_up_no_retries_while_checkpoints_advance(toy, undisturbed):
    attempts = []
    result = run_inline(toy, "runtime.retries=1", launcher=limited_to(5, attempts))
    assert attempts.count("finetune-predictor") > 3
    assert Path(result.model, "model.safetensors").read_bytes() == undisturbed


def test_steps_that_reach_no_checkpoint_are_no_progress(toy):
    attempts = []
    with pytest.raises(TransientError):
        run_inline(toy, "runtime.retries=1", "predictor.validate_every=10", launcher=limited_to(2, attempts))
    assert len(attempts) == 2
