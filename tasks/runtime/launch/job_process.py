"""The child process that runs a job: srun, or this node's torchrun, which a run keeps from one job to the next."""

import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from multiprocessing import Pipe
from pathlib import Path

import psutil

from stagetune.tasks.runtime.launch import torchrun
from stagetune.tasks.runtime.launch.diagnosis import OUTPUT_FILE
from stagetune.training.config.schema import Runtime
from stagetune.training.engine.lifeline import signal_on_parent_death


class JobProcess:
    stop_signal = signal.SIGTERM

    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str], folder: Path, descriptors: Sequence[int] = ()
    ) -> None:
        with (folder / OUTPUT_FILE).open("ab") as output:
            self._process = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=descriptors,
                start_new_session=True,  # Ctrl-C comes to this process, which passes it on once
                preexec_fn=signal_on_parent_death(self.stop_signal),
            )

    def wait(self, seconds: float) -> int | None:
        """The job's exit status, or None while it goes on."""
        with suppress(subprocess.TimeoutExpired):
            return self._process.wait(seconds)
        return None

    def stop(self) -> None:
        """Asks for a checkpoint, and waits for as long as the workers may take over it."""
        self._process.send_signal(self.stop_signal)
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(torchrun.SHUTDOWN_SECONDS + 3)

    def kill(self) -> None:
        if self._process.poll() is None:
            for worker in psutil.Process(self._process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    worker.kill()
            self._process.kill()
            self._process.wait()


class Srun(JobProcess):
    stop_signal = signal.SIGUSR1

    def kill(self) -> None:
        self._process.terminate()  # srun answers by killing every task and giving the nodes back
        self.wait(5)
        super().kill()


class _Torchrun(JobProcess):
    def __init__(self, folder: Path, environment: Mapping[str, str]) -> None:
        self._setting = (folder.parent, environment, Path.cwd())
        self._line, far_end = Pipe()
        with far_end:
            command = [sys.executable, "-u", "-m", torchrun.__name__, str(folder.parent), str(far_end.fileno())]
            super().__init__(command, environment, folder, [far_end.fileno()])

    def suits(self, folder: Path, environment: Mapping[str, str]) -> bool:
        return self._process.poll() is None and self._setting == (folder.parent, environment, Path.cwd())

    def start(self, folder: Path) -> None:
        with suppress(ConnectionError):  # it has just died, as `wait` will say
            self._line.send(folder.name)

    def wait(self, seconds: float) -> int | None:
        try:
            if self._line.poll(seconds) and self._line.recv():
                return 0
        except (EOFError, ConnectionError):
            return super().wait(seconds)
        return self._process.poll()

    def kill(self) -> None:
        super().kill()
        self._line.close()


class WarmTorchrun:
    """Starts torchrun with the first job, and again after one that failed."""

    def __init__(self) -> None:
        self._kept: _Torchrun | None = None

    def start(self, folder: Path, runtime: Runtime) -> JobProcess:
        environment = torchrun.environment(runtime)
        if not (self._kept and self._kept.suits(folder, environment)):
            self.close()
            self._kept = _Torchrun(folder, environment)
        self._kept.start(folder)
        return self._kept

    def close(self) -> None:
        if self._kept:
            self._kept.kill()


_WARM: ContextVar[WarmTorchrun | None] = ContextVar("warm", default=None)


@contextmanager
def warm_torchrun(*, own: bool = False) -> Iterator[WarmTorchrun]:
    """The jobs inside the outermost such block, which come one after another, share a torchrun that ends with it.

    A thread whose jobs run beside others asks for its `own`.
    """
    if (outer := _WARM.get()) and not own:
        yield outer
        return
    token = _WARM.set(warm := WarmTorchrun())
    try:
        yield warm
    finally:
        _WARM.reset(token)
        warm.close()
