"""Runs several trials at once: a thread each, and a share of the machine for each job."""

import queue
import threading
from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from typing import ParamSpec

from stagetune.tasks.runtime.journal import Observer
from stagetune.tasks.runtime.launch import slurm, torchrun
from stagetune.tasks.runtime.launch.job_process import warm_torchrun
from stagetune.training.base.errors import InputError
from stagetune.training.config import hardware
from stagetune.training.config.schema import Runtime
from stagetune.training.pipeline.job import Event
from stagetune.training.pipeline.launch import Emit, JobSpec, Launcher

P = ParamSpec("P")


class _Stopped(BaseException):
    """What Ctrl-C becomes in the threads, which no signal reaches."""


class SideBySide(Observer):
    """Give each run its `runtime`, its `launch`, and itself as an observer."""

    def __init__(self, count: int, runtime: Runtime, launcher: Launcher) -> None:
        if count < 1:
            raise InputError(f"{count} trials cannot run at once", place="--parallel", fix="give 1 or more")
        self.runtime = runtime
        self._count = count
        self._launcher = launcher
        self._submitted: list[Callable[[], None]] = []
        self._stopping = threading.Event()
        self._free_gpus: queue.Queue[str] | None = None
        if count > 1 and not slurm.is_wanted(runtime):  # there every job is a step of its own, placed by Slurm
            self._share_this_machine()

    def _share_this_machine(self) -> None:
        runtime, count = self.runtime, self._count
        share: dict[str, object] = {"memory_limit": f"{hardware.memory_limit(runtime) // count // 2**20}MB"}
        if runtime.device != "cpu" and hardware.gpus():
            usable = 1 if ":" in runtime.device else len(hardware.gpus())
            if count > usable:
                cause = f"each trial needs a GPU of its own, and runtime.device={runtime.device} has {usable}"
                raise InputError(cause, place="--parallel", fix=f"give {usable}, or set runtime.slurm")
            share["processes"] = 1
            self._free_gpus = queue.Queue()
            for number in range(count):
                self._free_gpus.put(f"cuda:{number}")
        self.runtime = runtime.model_copy(update=share)
        if runtime.threads == "auto":
            self.runtime.threads = max(1, hardware.cores() // (count * hardware.processes(self.runtime)))

    def launch(self, spec: JobSpec, emit: Emit) -> None:
        """The GPU is chosen after the keys are made, so that trials on different ones share their probe."""
        if self._free_gpus is None:
            return self._launcher(spec, emit)
        device = self._free_gpus.get()
        try:
            config = spec.config | {"runtime": spec.config["runtime"] | {"device": device}}
            return self._launcher(spec.model_copy(update={"config": config}), emit)
        finally:
            self._free_gpus.put(device)

    def submit(self, trial: Callable[P, None], *arguments: P.args, **named: P.kwargs) -> None:
        self._submitted.append(partial(trial, *arguments, **named))

    def wait(self) -> None:
        """Runs all that was submitted, in order. One at a time needs no thread, so Ctrl-C reaches it."""
        waiting, ended = iter(self._submitted), queue.Queue[BaseException | None]()
        if self._count == 1:
            for trial in waiting:
                trial()
            return

        def work() -> None:
            try:
                with warm_torchrun(own=True):
                    for trial in waiting:
                        self._check()
                        trial()
                ended.put(None)
            except BaseException as error:
                ended.put(error)

        # Daemons: a job that waits in Slurm's queue sends no event to stop at. It ends with this process.
        threads = [threading.Thread(target=copy_context().run, args=(work,), daemon=True) for _ in range(self._count)]
        try:
            for thread in threads:
                thread.start()
            for _ in threads:
                if error := ended.get():
                    raise error
        finally:
            self._stopping.set()
            for thread in filter(threading.Thread.is_alive, threads):
                thread.join(torchrun.SHUTDOWN_SECONDS)

    def stage_started(self, stage: str, work: str, reason: str) -> None:
        self._check()

    def event(self, stage: str, event: Event) -> None:
        self._check()

    def _check(self) -> None:
        if self._stopping.is_set():
            raise _Stopped
