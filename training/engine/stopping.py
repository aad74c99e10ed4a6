"""Turns a worker's stop signals into a flag, and into a checkpoint even when the step in hand is slow."""

import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from stagetune.training.engine.lifeline import STOP_SIGNALS
from stagetune.training.engine.world import World

_PATIENCE_SECONDS = 5  # of the 20 that a stopped worker has


@contextmanager
def stopping_politely(world: World, when_overdue: Callable[[], None]) -> Iterator[None]:
    """Calls `when_overdue` from another thread if the block goes on for long after a signal.

    Outside a worker it does nothing: there, signals belong to the host program.
    """
    if not torch.distributed.is_torchelastic_launched():
        yield
        return

    def request_stop(*_: object) -> None:
        world.stop_requested = True

    def watch() -> None:
        if heard.recv(1) and not over.wait(_PATIENCE_SECONDS):
            when_overdue()

    # A handler has to wait for torch to return, as from a whole backward pass; this socket hears of a signal at once.
    heard, told = socket.socketpair()
    told.setblocking(False)
    over, watcher = threading.Event(), threading.Thread(target=watch, daemon=True)
    watcher.start()
    handlers = {number: signal.signal(number, request_stop) for number in STOP_SIGNALS}
    descriptor = signal.set_wakeup_fd(told.fileno())
    try:
        yield
    finally:
        signal.set_wakeup_fd(descriptor)
        for number, handler in handlers.items():
            signal.signal(number, handler)
        over.set()
        told.close()
        watcher.join()
        heard.close()
