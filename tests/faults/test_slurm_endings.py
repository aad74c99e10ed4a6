"""Which of Slurm's endings are retried, given its words. `make slurm-test` has a real one."""

import json
from pathlib import Path

import pytest

from stagetune import StagetuneError
from stagetune.tasks.runtime.launch.launcher import launch
from tests.support.runs import launch_inline, run_inline

CANCELLED = "slurmstepd-one: error: *** STEP 7.0 ON one CANCELLED AT 2026-01-05T10:00:00{} ***"
SCANCEL = f"srun: Force Terminated job 7\n{CANCELLED.format('')}"
STOPPED = ("StoppedError", "stopped by a signal, with a checkpoint at step 3")


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.fixture
def run_ending(toy, tmp_path, monkeypatch):
    """Runs with a first job that ends in this way. Any further job succeeds."""
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")

    def run(words, account=None, preempt_time="None"):
        lines = ["for job; do :; done", 'printf 7 > "$job/slurm-job"', f"echo '{words}'"]
        if account:
            failure = {"rank": 1, "time": 0, "place": None, "fix": None, "traceback": "", "secondhand": False}
            failure["error_type"], failure["cause"] = account
            lines.append(f"echo '{json.dumps(failure)}' > \"$job/failure-1.json\"")
        script(tmp_path / "srun", "\n".join([*lines, "exit 143"]))
        script(tmp_path / "scontrol", f"echo JobId=$3 PreemptEligibleTime=2026-01-05 PreemptTime={preempt_time}")
        jobs = []

        def launcher(spec, emit):
            jobs.append(spec)
            (launch if len(jobs) == 1 else launch_inline)(spec, emit)

        return run_inline(toy, "runtime.slurm.partition=main", launcher=launcher)

    return run


@pytest.mark.parametrize("account", [None, STOPPED])
@pytest.mark.parametrize(
    "words",
    [
        SCANCEL,
        CANCELLED.format(" DUE to SIGNAL Terminated"),
        "srun: Job allocation 7 has been revoked",
        "srun: error: one: task 0: Killed",
        "srun: error: Unable to allocate resources: Invalid partition name specified",
    ],
)
def test_a_cancelled_or_refused_job_is_not_submitted_again(run_ending, words, account):
    with pytest.raises(StagetuneError, match=r"(?s)not submitted again.*run the same command again"):
        run_ending(words, account)


@pytest.mark.parametrize(
    "ending",
    [
        (CANCELLED.format(" DUE TO TIME LIMIT"), STOPPED),
        (CANCELLED.format(" DUE TO PREEMPTION"), None),
        (CANCELLED.format(" DUE TO NODE FAILURE, SEE SLURMCTLD LOG FOR DETAILS"), STOPPED),
        ("srun: error: Node failure on one", None),
        (CANCELLED.format(""), STOPPED, "2026-01-05T10:00:00"),
        (CANCELLED.format(""), ("TransientError", "the store does not answer")),
    ],
    ids=["time limit", "pre-emption", "node failure", "first node's failure", "grace time", "store"],
)
def test_what_the_user_did_not_ask_for_is_retried(run_ending, undisturbed, ending):
    assert Path(run_ending(*ending).model, "model.safetensors").read_bytes() == undisturbed
