"""The torchrun that a run keeps warm, seen from outside."""

import ipaddress
import json
import sys

import psutil
import pytest

from stagetune.tasks.runtime.launch.launcher import launch
from tests.forecasting.case import CASE
from tests.support.commands import command, job_processes, listening
from tests.support.runs import Recorder, launch_inline, run_inline, stage
from tests.support.toy import write_toy


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    """For each job of one run with two workers: its torchrun, and the addresses that the job listens on."""
    folder, jobs = tmp_path_factory.mktemp("watched"), {}

    def look(name, event):
        if event["kind"] != "note" or name in jobs or not (found := job_processes(folder)):
            return
        (torchrun,) = [process for process in found if process.ppid() == psutil.Process().pid]
        jobs[name] = (torchrun.pid, listening(found))

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "of-a-cluster")
        run_inline(write_toy(folder), "runtime.processes=2", launcher=launch, observers=[Recorder(look)])
    assert not job_processes(folder)
    return jobs


def test_the_jobs_of_a_run_share_one_import_of_torch(seen):
    assert len(seen) > 1
    assert len({pid for pid, _ in seen.values()}) == 1


def test_on_one_node_everything_listens_on_loopback_only(seen):
    addresses = set().union(*(addresses for _, addresses in seen.values()))
    assert addresses
    assert all(ipaddress.ip_address(address).is_loopback for address in addresses), addresses


TWO_NODES = """
import os, runpy, socket, sys
import torch._dynamo
socket.gethostname = lambda: "127.0.0.1"
module, sys.argv[1:] = sys.argv[-2], sys.argv[-1:]
second = os.fork()
os.environ["SLURM_NODEID"] = "0" if second else "1"
runpy.run_module(module, run_name="__main__")
sys.exit(second and os.waitstatus_to_exitcode(os.wait()[1]))
"""


def test_two_nodes_train_on_uneven_shares_and_listen_on_their_own_address(tmp_path, monkeypatch):
    (tmp_path / "srun").write_text(f"#!{sys.executable}{TWO_NODES}")
    (tmp_path / "srun").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    addresses = set()

    def look(name, event):
        if name == "finetune-tokenizer" and event["kind"] == "note" and not addresses:
            addresses.update(listening(job_processes(tmp_path)))

    def launcher(spec, emit):
        (launch if spec.stage == "finetune-tokenizer" else launch_inline)(spec, emit)

    uneven = ("runtime.micro_batch=2", "tokenizer.batch_size=5", "runtime.stall_timeout=2m", "runtime.retries=0")
    settings = ("runtime.nodes=2", "runtime.device=cpu", "predictor.steps=0", "head.steps=0", *uneven)
    result = run_inline(CASE.write(tmp_path), *settings, launcher=launcher, observers=[Recorder(look)])
    assert addresses == {"127.0.0.1"}
    assert "of 12" in stage(result, "finetune-tokenizer").summary


BEFORE_A_FORK = """
import json, sys, torch
from stagetune.tasks.runtime.launch.torchrun import import_for_workers
from stagetune.training.config.schema import Runtime
started = []
torch.backends.cuda.is_built = lambda: True
torch.cuda._lazy_init = lambda: started.append("CUDA")
import_for_workers("stagetune.training.text.causal_lm.recipe:RECIPE", Runtime())
print(json.dumps(started + [name for name in sys.modules if name.startswith("stagetune.training.text")]))
"""


def test_where_cuda_may_be_used_nothing_that_could_start_it_runs_before_the_fork():
    assert json.loads(command(program=(sys.executable, "-c", BEFORE_A_FORK)).stdout) == []


AS_ON_WINDOWS = """
import platform, signal, sys
platform.system = lambda: "Windows"
del signal.SIGUSR1
sys.modules["fcntl"] = None
from stagetune.cli.main import main
main()
"""


@pytest.mark.parametrize("name", ["run", "up"])
def test_windows_is_refused_with_a_way_out(toy, name):
    said = command(name, toy, program=(sys.executable, "-c", AS_ON_WINDOWS), status=2).stderr
    assert "WSL" in said
    assert "Traceback" not in said
