"""Leases say "someone is working on this". They avoid duplicate work; no result depends on them.

A holder writes its own file, leases/<subject>.<id>.json, and renews it. A lease is over when its process is known
to be dead, or when it has not been renewed for a while, so nothing needs cleaning up after kill -9. On a full disk
it is an empty file, leases/<subject>.<id>.empty, renewed by its time, so that the collector can still make room.
"""

import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import psutil
from pydantic import BaseModel

from stagetune.training.base.errors import StagetuneError, is_disk_full
from stagetune.training.store.layout import LEASE
from stagetune.training.store.records import encode, try_record
from stagetune.training.store.storage import Storage

RENEW_SECONDS = 10.0
EXPIRY_SECONDS = 90.0


@cache
def _machine() -> str:
    """Equal for two processes only if they see the same process ids."""
    try:
        return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()}/{Path('/proc/self/ns/pid').readlink()}"
    except OSError:
        return socket.gethostname()


class Lease(BaseModel):
    machine: str
    pid: int
    renewed: float

    def is_live(self) -> bool:
        if time.time() - self.renewed > EXPIRY_SECONDS:
            return False
        try:
            return self.machine != _machine() or psutil.Process(self.pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False


class Leases:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def live(self) -> set[str]:
        """The subjects that someone holds."""
        return {name.partition(".")[0] for name, is_live in self._states("") if is_live}

    def is_held(self, subject: str) -> bool:
        return any(is_live for _, is_live in self._states(f"{subject}."))

    def last_renewed(self, subject: str) -> float | None:
        """A holder that was killed leaves its lease behind, which then tells when that was."""
        return max((lease.renewed for _, lease in self._leases(f"{subject}.") if lease), default=None)

    def drop_dead(self) -> None:
        for name, is_live in list(self._states("")):
            if not is_live and LEASE.fullmatch(name):
                self._storage.delete(f"leases/{name}")

    @contextmanager
    def hold(self, subject: str, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
        """Waits for any other holder. `on_wait` is called once if there is one."""
        name = f"{subject}.{uuid.uuid4().hex[:8]}"
        released = threading.Event()
        renewer = threading.Thread(target=self._keep_renewing, args=(name, released), daemon=True)
        try:
            self._acquire(subject, name, on_wait)
            renewer.start()
            yield
        finally:
            released.set()
            if renewer.is_alive():
                renewer.join()
            with suppress(OSError, StagetuneError):
                self._release(name)

    def _acquire(self, subject: str, name: str, on_wait: Callable[[], None]) -> None:
        # Announce, then look: of two contenders at least one sees the other, steps back and tries again.
        while True:
            self._renew(name)
            if not any(is_live and not other.startswith(f"{name}.") for other, is_live in self._states(f"{subject}.")):
                return
            self._release(name)
            on_wait()
            on_wait = lambda: None  # noqa: E731
            time.sleep(random.uniform(0.05, 0.5))
            while self.is_held(subject):
                time.sleep(0.5)

    def _states(self, prefix: str) -> Iterator[tuple[str, bool]]:
        return ((name, lease is not None and lease.is_live()) for name, lease in self._leases(prefix))

    def _leases(self, prefix: str) -> Iterator[tuple[str, Lease | None]]:
        for name in self._storage.children("leases"):
            if name.startswith(prefix) and name.endswith(".json"):
                yield name, try_record(self._storage, f"leases/{name}", Lease)
            elif name.startswith(prefix) and name.endswith(".empty"):
                with suppress(FileNotFoundError):
                    yield name, Lease(machine="", pid=0, renewed=self._storage.local(f"leases/{name}").stat().st_mtime)

    def _renew(self, name: str) -> None:
        lease = Lease(machine=_machine(), pid=os.getpid(), renewed=time.time())
        try:
            self._storage.write(f"leases/{name}.json", encode(lease))
        except OSError as error:
            if not is_disk_full(error):
                raise
            self._storage.local(f"leases/{name}.empty").touch()

    def _release(self, name: str) -> None:
        self._storage.delete(f"leases/{name}.json")
        self._storage.local(f"leases/{name}.empty").unlink(missing_ok=True)

    def _keep_renewing(self, name: str, released: threading.Event) -> None:
        while not released.wait(RENEW_SECONDS):
            with suppress(OSError, StagetuneError):  # the work itself will meet the same fault, and report it
                self._renew(name)
