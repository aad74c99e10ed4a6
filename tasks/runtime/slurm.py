"""Runs a job on Slurm's nodes: srun starts this module once on each, and it becomes that node's torchrun."""

import json
import os
import shutil
import socket
import sys
import time
from pathlib import Path

from stagetune.tasks.runtime import torchrun
from stagetune.tasks.runtime.diagnosis import noting_oom_kills
from stagetune.training.pipeline.config.schema import Runtime
from stagetune.training.pipeline.errors import InputError
from stagetune.training.pipeline.launch import SPEC_FILE

_ADDRESS_FILE = "address"
_WAIT_SECONDS = 300


def is_wanted(runtime: Runtime) -> bool:
    return runtime.nodes > 1 or runtime.slurm is not None


def command(folder: Path, runtime: Runtime, stage: str) -> list[str]:
    if not shutil.which("srun"):
        fix = "run on a machine that can submit to Slurm, or remove runtime.nodes and runtime.slurm"
        raise InputError("several nodes need Slurm, and srun is not installed", place="runtime.nodes", fix=fix)
    options = {"job-name": f"stagetune-{stage}", **(runtime.slurm or {})}
    flags = [f"--{name}" if value is True else f"--{name}={value}" for name, value in options.items() if value]
    layout = [f"--nodes={runtime.nodes}", f"--ntasks={runtime.nodes}", "--ntasks-per-node=1", "--kill-on-bad-exit=1"]
    return ["srun", *flags, *layout, sys.executable, "-u", "-P", "-m", __name__, str(folder)]


def _rendezvous(folder: Path, node: int) -> list[str]:
    """The first node picks a free port, and tells the others through the job's folder."""
    file = folder / _ADDRESS_FILE
    if node == 0:
        with socket.socket() as listener:
            listener.bind(("", 0))
            file.with_suffix(".partial").write_text(f"{socket.gethostname()} {listener.getsockname()[1]}")
        file.with_suffix(".partial").replace(file)
    deadline = time.monotonic() + _WAIT_SECONDS
    while file not in folder.iterdir():  # listing the folder makes NFS look again
        if time.monotonic() > deadline:
            sys.exit("the first node did not start")
        time.sleep(0.2)
    host, port = file.read_text().split()
    here = socket.gethostname()
    return [f"--node-rank={node}", f"--master-addr={host}", f"--master-port={port}", f"--local-addr={here}"]


def main() -> None:
    folder, node = Path(sys.argv[1]), int(os.environ["SLURM_NODEID"])
    if not folder.is_dir():
        sys.exit(f"node {node} cannot see {folder}: the store, or runtime.cache, must be on a shared file system")
    runtime = Runtime.model_validate(json.loads((folder / SPEC_FILE).read_bytes())["config"]["runtime"])
    os.environ.update(torchrun.environment(runtime))  # in time, since neither torch nor NumPy has been imported
    with noting_oom_kills(folder):
        torchrun.run_job(folder, _rendezvous(folder, node) if runtime.nodes > 1 else None)


if __name__ == "__main__":
    main()
