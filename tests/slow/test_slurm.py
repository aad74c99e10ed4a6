"""`make slurm-test`: a real Slurm with two nodes, started by slurm_cluster.sh."""

import signal
import subprocess
from contextlib import suppress

import pytest

from tests.forecasting.case import CASE
from tests.slow.test_soak import fingerprint, wait_for_steps
from tests.support.commands import REAL, command, command_json, finish, job_processes, listening, start, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]

SAME_LAYOUT = ("runtime.threads=1", "runtime.device=cpu")
TWO_NODES = ("runtime.nodes=2", "runtime.slurm.partition=main", *SAME_LAYOUT)
ENDLESS = ("predictor.steps=1000000", "runtime.micro_batch=4", "predictor.validate_every=1000000")


def slurm(line):
    return subprocess.run(line.split(), capture_output=True, text=True, check=True).stdout


def queue(columns="%j,%N"):
    return slurm(f"squeue --noheader --format={columns}").strip()


def test_two_nodes_give_the_same_model_as_two_local_processes(tmp_path):
    on_nodes = command_json("run", CASE.write(tmp_path / "nodes"), *TWO_NODES, program=REAL)
    here = command_json("run", CASE.write(tmp_path / "here"), "runtime.processes=2", *SAME_LAYOUT, program=REAL)
    assert fingerprint(on_nodes) == fingerprint(here)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_cancel_reaches_every_node_and_leaves_a_checkpoint(toy, number):
    process = start("run", toy, *ENDLESS, *TWO_NODES)
    wait_for_steps(toy.parent, 20)
    assert queue() == "stagetune-finetune-predictor,one,two"
    assert listening(process for process in job_processes(toy.parent) if process.name() != "srun") == {"127.0.0.1"}
    process.send_signal(number)
    finish(process, None)
    wait_until(lambda: not job_processes(toy.parent) and not queue())
    (checkpoint,) = toy.parent.glob(".stagetune/work/*/step-*/checkpoint.json")
    assert int(checkpoint.parent.name.split("-")[1]) >= 20


@pytest.mark.parametrize("how", ["", "--signal=KILL"])
def test_scancel_ends_the_run(toy, how):
    process = start("run", toy, *ENDLESS, *TWO_NODES)
    wait_for_steps(toy.parent, 20)
    slurm(f"scancel {how} {queue('%i')}")
    said = finish(process, 1).stderr
    assert "not submitted again" in said
    assert how or list(toy.parent.glob(".stagetune/work/*/step-*/checkpoint.json"))
    wait_until(lambda: not job_processes(toy.parent) and not queue())


def test_scancel_in_the_queue_ends_the_run(toy):
    process = start("run", toy, *TWO_NODES, "runtime.slurm.hold=true")
    slurm(f"scancel {wait_until(lambda: queue('%i'))}")
    assert "not submitted again" in finish(process, 1).stderr


URGENT = "srun --partition=urgent --nodes=2 true"
INTERRUPTIONS = {
    "time limit": ("main", ["scontrol update JobId={job} TimeLimit=1"]),
    "pre-emption": ("main", [URGENT]),
    "pre-emption with notice": ("graceful", [URGENT]),
    "node failure": ("main", [f"scontrol update NodeName=two State={to}" for to in ("down Reason=test", "resume")]),
}


@pytest.mark.parametrize("name", INTERRUPTIONS)
def test_an_interrupted_job_is_submitted_again_and_resumes(toy, name):
    def resumed():
        with suppress(FileNotFoundError):
            return any('"resumed"' in file.read_text() for file in toy.parent.rglob("events.jsonl"))

    partition, lines = INTERRUPTIONS[name]
    settings = (f"runtime.slurm.partition={partition}", "runtime.checkpoint_every=1s")
    process = start("run", toy, *ENDLESS, *TWO_NODES, *settings)
    wait_until(lambda: list(toy.parent.glob(".stagetune/work/*/step-*/checkpoint.json")), 300)
    for line in lines:
        slurm(line.format(job=queue("%i")))
    wait_until(lambda: resumed() or process.poll() is not None, 400, every=0.5)
    process.terminate()
    finish(process, 143)
    wait_until(lambda: not job_processes(toy.parent) and not queue())


def test_slurms_own_refusal_is_shown_and_not_retried(toy):
    failed = command("run", toy, *TWO_NODES, "runtime.slurm.partition=nowhere", status=1)
    assert "partition" in failed.stderr
    assert "not submitted again" in failed.stderr
