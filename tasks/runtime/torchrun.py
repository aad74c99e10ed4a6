"""The torchrun command line and environment for one node."""

import os
import sys
from pathlib import Path

from stagetune.training.engine.lifeline import STOP_SIGNALS
from stagetune.training.pipeline import hardware
from stagetune.training.pipeline.config.schema import Runtime

SHUTDOWN_SECONDS = 20
"""What workers get for their last checkpoint. Prefect kills a cancelled run after 30."""


def command(folder: Path, runtime: Runtime, rendezvous: list[str]) -> list[str]:
    return [
        *(sys.executable, "-m", "torch.distributed.run"),
        f"--nnodes={runtime.nodes}",
        f"--nproc-per-node={hardware.processes(runtime)}",
        f"--shutdown-timeout={SHUTDOWN_SECONDS}",
        f"--signals-to-handle={','.join(number.name for number in STOP_SIGNALS)}",
        f"--log-dir={folder / 'torchrun'}",
        *rendezvous,
        *("-m", "stagetune.training.engine.worker", str(folder)),
    ]


def environment(runtime: Runtime) -> dict[str, str]:
    # Left to itself, torchrun gives each of several processes one thread.
    threads = max(1, hardware.cores() // hardware.processes(runtime))
    defaults = {"OMP_NUM_THREADS": str(threads), "CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
    if runtime.nodes == 1:
        defaults["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    chosen = {} if runtime.threads == "auto" else {"OMP_NUM_THREADS": str(runtime.threads)}
    # A user's own tokenize.py in the working folder must not shadow a library.
    return defaults | dict(os.environ) | chosen | {"PYTHONSAFEPATH": "1"}


def local_command(folder: Path, runtime: Runtime) -> list[str]:
    # Explicit addresses, since torchrun would otherwise look up this machine's name, which can hang.
    return command(folder, runtime, ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"])
