"""torchrun on one node: `python -m stagetune.tasks.runtime.launch.torchrun JOBS_FOLDER DESCRIPTOR`.

Importing torch is most of a short stage's time, so this process does it once, runs one job after another, and has
torchrun fork the workers. A fork inherits neither CUDA nor OpenMP's threads, so nothing here may use either.
It ends with the first job that fails.
"""

import gc
import os
import sys
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path

from stagetune.tasks.runtime.launch import rendezvous
from stagetune.tasks.runtime.launch.diagnosis import OUTPUT_FILE
from stagetune.training.config import hardware
from stagetune.training.config.schema import Runtime
from stagetune.training.engine import worker
from stagetune.training.engine.lifeline import STOP_SIGNALS
from stagetune.training.pipeline.launch import SPEC_FILE, JobSpec
from stagetune.training.store.store import user_folder

SHUTDOWN_SECONDS = 20
"""What workers get for their last checkpoint. Prefect kills a cancelled run after 30."""


def environment(runtime: Runtime) -> dict[str, str]:
    # Left to itself, torchrun gives each of several processes one thread.
    threads = max(1, hardware.cores() // hardware.processes(runtime))
    defaults = {"OMP_NUM_THREADS": str(threads), "CUBLAS_WORKSPACE_CONFIG": ":4096:8"}
    chosen = {} if runtime.threads == "auto" else {"OMP_NUM_THREADS": str(runtime.threads)}
    fixed = {
        "PYTHONSAFEPATH": "1",  # a user's own tokenize.py in the working folder must not shadow a library
        "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": str(SHUTDOWN_SECONDS),
    }
    # torch would load compiled code from a folder in /tmp that another account can make first. Once imported, it puts
    # that folder's name in the environment, where it is no choice of the user's.
    if runtime.compile:
        fixed["TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS"] = "0"  # these go to /tmp whatever is set
        if Path(os.environ.get("TORCHINDUCTOR_CACHE_DIR") or "torchinductor_").name.startswith("torchinductor_"):
            fixed["TORCHINDUCTOR_CACHE_DIR"] = str(user_folder() / "compiled")
    return defaults | dict(os.environ) | chosen | fixed


def run_job(folder: Path, node: int = 0) -> None:
    """This node's part of the job. Returns only if it succeeds."""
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

    with rendezvous.across_nodes(folder, node) if runtime.nodes > 1 else rendezvous.on_this_node() as meeting:
        torchrun([*meeting, *options])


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
