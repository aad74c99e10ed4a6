"""torchrun on one node: `python -m stagetune.tasks.runtime.torchrun JOBS_FOLDER DESCRIPTOR`.

Importing torch is most of a short stage's time, so this process does it once, runs one job after another, and has
torchrun fork the workers. A fork inherits neither CUDA nor OpenMP's threads, so nothing here may use either.
It ends with the first job that fails.
"""

import gc
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path

from stagetune.tasks.runtime.diagnosis import OUTPUT_FILE
from stagetune.training.engine import worker
from stagetune.training.engine.lifeline import STOP_SIGNALS
from stagetune.training.pipeline import hardware
from stagetune.training.pipeline.config.schema import Runtime
from stagetune.training.pipeline.launch import SPEC_FILE, JobSpec

SHUTDOWN_SECONDS = 20
"""What workers get for their last checkpoint. Prefect kills a cancelled run after 30."""

_LOOPBACK = "127.0.0.1"


def environment(runtime: Runtime) -> dict[str, str]:
    # Left to itself, torchrun gives each of several processes one thread.
    threads = max(1, hardware.cores() // hardware.processes(runtime))
    defaults = {"OMP_NUM_THREADS": str(threads), "CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
    if runtime.nodes == 1:
        loopback = "lo0" if sys.platform == "darwin" else "lo"
        defaults |= {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": loopback}
    chosen = {} if runtime.threads == "auto" else {"OMP_NUM_THREADS": str(runtime.threads)}
    fixed = {
        "PYTHONSAFEPATH": "1",  # a user's own tokenize.py in the working folder must not shadow a library
        "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": str(SHUTDOWN_SECONDS),
    }
    return defaults | dict(os.environ) | chosen | fixed


def run_job(folder: Path, rendezvous: list[str] | None = None) -> None:
    """Returns only if the job succeeds. Without `rendezvous`, which is torchrun's options, it has this node alone."""
    spec = JobSpec.model_validate_json((folder / SPEC_FILE).read_bytes())
    runtime = Runtime.model_validate(spec.config["runtime"])
    import_for_workers(spec.entry, runtime)
    options = [
        f"--nnodes={runtime.nodes}",
        f"--nproc-per-node={hardware.processes(runtime)}",
        f"--start-method={'fork' if sys.platform == 'linux' else 'spawn'}",  # macOS's own libraries do not survive one
        "--monitor-interval=0.05",
        f"--signals-to-handle={','.join(number.name for number in STOP_SIGNALS)}",
        f"--log-dir={folder / 'torchrun'}",
        *("--run-path", worker.__file__, str(folder)),
    ]
    from torch.distributed.run import main as torchrun

    if rendezvous:
        torchrun([*rendezvous, *options])
        return
    with _store_on_loopback() as port:
        # Explicit addresses, since torchrun would otherwise look up this machine's name, which can hang.
        torchrun([f"--master-addr={_LOOPBACK}", f"--master-port={port}", f"--local-addr={_LOOPBACK}", *options])


def import_for_workers(entry: str, runtime: Runtime) -> None:
    gc.collect()  # the last job's store, while it still can be
    gc.disable()  # imports make a million objects that live for ever, and a search would copy them into every fork
    os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")  # or asking whether CUDA is there would start it
    import torch._dynamo  # which every optimizer pulls in

    import_module("stagetune.training.engine.trainer")
    # A user's module may compute as it loads, and any library may start CUDA.
    if entry.startswith("stagetune.") and (runtime.device == "cpu" or not torch.backends.cuda.is_built()):
        with suppress(Exception):  # the worker meets it again, and reports it
            import_module(entry.partition(":")[0])
    gc.freeze()
    gc.enable()


@contextmanager
def _store_on_loopback() -> Iterator[int]:
    """torchrun's own store listens on every interface. Given the port of one in its process, it shares that one."""
    from torch.distributed import TCPStore  # type: ignore[attr-defined]

    listener = socket.create_server((_LOOPBACK, 0))
    port = listener.getsockname()[1]
    store = TCPStore(
        _LOOPBACK, port, is_master=True, wait_for_workers=False, multi_tenant=True, master_listen_fd=listener.detach()
    )
    yield store.port


def main() -> None:
    jobs, launcher = Path(sys.argv[1]), Connection(int(sys.argv[2]))
    while True:
        folder = jobs / launcher.recv()
        with (folder / OUTPUT_FILE).open("ab") as output:
            for stream in (sys.stdout, sys.stderr):
                os.dup2(output.fileno(), stream.fileno())
        run_job(folder)
        launcher.send("done")


if __name__ == "__main__":
    main()
