"""`make slurm-test`: a real Slurm with two nodes, started by slurm_cluster.sh."""

import signal
import subprocess

import pytest

from tests.forecasting.case import CASE
from tests.slow.test_soak import fingerprint, wait_for_steps
from tests.support.commands import REAL, command, command_json, finish, job_processes, start, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

SAME_LAYOUT = ("runtime.threads=1", "runtime.device=cpu")
TWO_NODES = ("runtime.nodes=2", "runtime.slurm.partition=main", *SAME_LAYOUT)


def queue():
    return subprocess.run(["squeue", "--noheader", "--format=%j %N"], capture_output=True, text=True, check=True).stdout


def test_two_nodes_give_the_same_model_as_two_local_processes(tmp_path):
    on_nodes = command_json("run", CASE.write(tmp_path / "nodes"), *TWO_NODES, program=REAL)
    here = command_json("run", CASE.write(tmp_path / "here"), "runtime.processes=2", *SAME_LAYOUT, program=REAL)
    assert fingerprint(on_nodes) == fingerprint(here)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_cancel_reaches_every_node_and_leaves_a_checkpoint(toy, number):
    endless = ("predictor.steps=100000", "runtime.micro_batch=4", "predictor.validate_every=100000")
    process = start("run", toy, *endless, *TWO_NODES)
    wait_for_steps(toy.parent, 20)
    assert queue().split() == ["stagetune-finetune-predictor", "one,two"]
    process.send_signal(number)
    finish(process, None)
    wait_until(lambda: not job_processes(toy.parent) and not queue())
    (checkpoint,) = toy.parent.glob(".stagetune/work/*/step-*/checkpoint.json")
    assert int(checkpoint.parent.name.split("-")[1]) >= 20


def test_slurms_own_refusal_is_shown(toy):
    failed = command("run", toy, *TWO_NODES, "runtime.slurm.partition=nowhere", "runtime.retries=0", status=1)
    assert "partition" in failed.stderr
