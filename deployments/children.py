"""The processes behind `up` and `deploy --serve`.

Each has a session of its own. Ctrl-C comes only to the command, so a run is told once, saves its checkpoint, and is
reported as Cancelled to a server that is still there.
"""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from stagetune.deployments.address import service_folder
from stagetune.training.base.errors import StagetuneError
from stagetune.training.engine.lifeline import signal_on_parent_death

STOP_SECONDS = 45  # Prefect gives a cancelled run 30
POLL_SECONDS = 0.2

_ENVIRONMENT = {
    "PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL": "WARNING",  # the log files must not grow by the second
    "PYTHONSAFEPATH": "1",  # a user's own tokenize.py in the working folder must not shadow a library
}


class Child:
    def __init__(
        self, name: str, arguments: list[str], descriptors: list[int], when_orphaned: int, log: str = ""
    ) -> None:
        self._name = name
        self._log = service_folder() / f"{log or name}.log"
        with self._log.open("wb") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-m", f"stagetune.deployments.{name}", *arguments],
                env=os.environ | _ENVIRONMENT,
                stdin=subprocess.DEVNULL,
                stderr=output,
                pass_fds=descriptors,
                start_new_session=True,
                preexec_fn=signal_on_parent_death(when_orphaned),
            )

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    def check(self) -> None:
        if not self.is_alive:
            cause = f"the Prefect {self._name} stopped, with exit status {self._process.returncode}"
            raise StagetuneError(cause, fix=f"see {self._log}, and run the same command again")

    def stop(self, at_once: Callable[[], bool]) -> None:
        """Even when a run's process is killed, its workers notice and save a checkpoint."""
        self._process.terminate()
        deadline = time.monotonic() + STOP_SECONDS
        while self.is_alive and time.monotonic() < deadline and not at_once():
            time.sleep(POLL_SECONDS)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()


def watch_until_told(signals: Sequence[int], *children: Child) -> None:
    while not signals:
        for child in children:
            child.check()
        time.sleep(POLL_SECONDS)
    with suppress(OSError):  # the terminal may have gone
        print("Stopping. A run in progress saves a checkpoint first.", flush=True)


@contextmanager
def counting_stop_signals() -> Iterator[list[int]]:
    received: list[int] = []
    under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
    numbers = [signal.SIGINT, signal.SIGTERM] + [signal.SIGHUP] * (not under_nohup)
    previous = {number: signal.signal(number, lambda caught, _: received.append(caught)) for number in numbers}
    try:
        yield received
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
