"""The script that torchrun runs in each process of a job, with the job's folder as its argument.

torchrun's own exit status says little, so a worker tells its launcher through files in the job's folder: the main
rank appends events, every rank shows that it is alive, and a rank that fails leaves its own account.
"""

import gc
import json
import multiprocessing
import os
import re
import signal
import sys
import time
import traceback
from datetime import timedelta
from pathlib import Path

from stagetune.training.base.errors import explain
from stagetune.training.base.redaction import redact
from stagetune.training.config.values import seconds
from stagetune.training.engine.lifeline import STOP_SIGNALS, signal_on_parent_death
from stagetune.training.pipeline.job import Event
from stagetune.training.pipeline.launch import ALIVE_FILE, EVENTS_FILE, FAILURE_FILE, SPEC_FILE, Failure, JobSpec

_LOST_PEER = re.compile(
    r"gloo|DistNetworkError|DistStoreError"
    # NCCL's other errors are this rank's own: a fault on its GPU, or two ranks on one.
    r"|ncclRemoteError|retrieving ncclUniqueId|NCCL communicator was aborted|collective operation timeout"
    r"|ncclSystemError.*Connection (reset|closed|refused)",
    re.DOTALL,
)
_GIVE_WAY_SECONDS = 5


class _Reporter:
    def __init__(self, folder: Path, rank: int) -> None:
        self._alive = folder / ALIVE_FILE
        self._events = (folder / EVENTS_FILE).open("a", buffering=1, encoding="utf-8") if rank == 0 else None
        self._last_sign = 0.0

    def emit(self, event: Event) -> None:
        if time.monotonic() - self._last_sign > 0.5:
            self._alive.touch()
            self._last_sign = time.monotonic()
        if self._events and event["kind"] != "alive":
            self._events.write(json.dumps(event) + "\n")


def _work(spec: JobSpec, reporter: _Reporter, rank: int) -> None:
    gc.disable()  # imports make a million objects that live for ever; scanning them again and again slows start-up
    import torch
    import torch.distributed as dist

    from stagetune.training.engine.memory import host_memory, keep_freed_memory
    from stagetune.training.engine.world import World, occupy_device, resolve_precision

    keep_freed_memory()
    job, function = spec.job(reporter.emit), spec.function()
    gc.freeze()
    gc.enable()
    runtime = job.config.runtime
    device = occupy_device(runtime.device, int(os.environ["LOCAL_RANK"]))
    precision = resolve_precision(getattr(job.config, "precision", "fp32"), device)
    world = World(device, precision, rank, int(os.environ["WORLD_SIZE"]), int(os.environ["LOCAL_WORLD_SIZE"]))
    # When it only warns, torch also leaves the backward passes of its attention kernels unrepeatable on a GPU.
    torch.set_deterministic_debug_mode("error" if spec.repeatable else "warn")
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    if device.type == "cpu":
        world.host_memory = host_memory(runtime, world.local_size)
    # Longer than the stall timeout: the launcher sees all the ranks, so it is the one to judge a hang.
    patience = timedelta(seconds=seconds(runtime.stall_timeout), hours=1)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=patience)
    job.note(device=device.type, precision=precision, processes=world.size)
    function(job, world)
    world.gather(None)


def _account(error: Exception, rank: int) -> Failure:
    explained = explain(error)
    return Failure(
        rank=rank,
        time=time.time(),
        error_type=type(explained).__name__,
        cause=explained.cause,
        place=explained.place,
        fix=explained.fix,
        traceback=redact(traceback.format_exc()),
        secondhand=explained is not error and bool(_LOST_PEER.search(explained.cause)),
    )


def main() -> None:
    signal_on_parent_death(signal.SIGKILL)()
    if (torchrun := multiprocessing.parent_process()) is None or torchrun.pid != os.getppid():
        sys.exit("the launcher died while this worker was starting")
    for number in STOP_SIGNALS:  # a fork has torchrun's handlers
        signal.signal(number, signal.SIG_DFL)
    folder, rank = Path(sys.argv[1]), int(os.environ["RANK"])
    try:
        reporter = _Reporter(folder, rank)
        reporter.emit({"kind": "alive"})
        _work(JobSpec.model_validate_json((folder / SPEC_FILE).read_bytes()), reporter, rank)
        return
    except Exception as error:
        traceback.print_exc()
        failure = _account(error, rank)
        # The launcher filled this file in advance, and it is written over in place, so a full disk can be reported.
        with (folder / FAILURE_FILE.format(rank=rank)).open("r+" if rank == 0 else "w", encoding="utf-8") as file:
            file.write(failure.model_dump_json())
        if failure.secondhand:  # torchrun names only the first worker that it finds dead, and then stops the others
            time.sleep(_GIVE_WAY_SECONDS)
    except BaseException:  # torchrun would wait for ever for the result of a worker that exits with status 0
        traceback.print_exc()
    os._exit(1)  # tearing down the process group would wait for ranks that may be gone


if __name__ == "__main__":
    main()
