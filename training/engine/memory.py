"""Measures how much memory a piece of work takes at its peak, and how much there is."""

import ctypes
import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Protocol

import psutil
import torch

from stagetune.training.config import hardware
from stagetune.training.config.schema import Runtime
from stagetune.training.engine.world import World

SAFETY = 0.7
"""A step may use this share of the memory that is left beside the model and its optimizer."""

_SAMPLE_SECONDS = 0.001
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_LARGEST_KEPT = 32 << 20  # as high as glibc's threshold would rise by itself; it then keeps twice that in all


def keep_freed_memory(most: int = 2**31 - 1) -> None:
    """Stops glibc from handing a step's memory back to the system, only for the next step to fault it in again."""
    with suppress(OSError, AttributeError):
        libc = ctypes.CDLL("libc.so.6")
        libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT)
        libc.mallopt(_M_TRIM_THRESHOLD, most)


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """For batches in a user's own process, where glibc afterwards hands memory back as usual."""
    keep_freed_memory()
    try:
        yield
    finally:
        keep_freed_memory(2 * _LARGEST_KEPT)


def make_room(world: World) -> None:
    """Call before a micro-batch. Kept memory can be too fragmented to reuse, so it may fill only the probe's margin."""
    if _resident() > (1 - SAFETY) * world.host_memory:
        _release_freed_memory()


def host_memory(runtime: Runtime, local_size: int) -> int:
    """Bytes for this process. A limit above what is really free would be no protection from the OOM killer."""
    free = psutil.virtual_memory().available // local_size + _resident()
    return min(hardware.memory_limit(runtime) // local_size, free)


def _release_freed_memory() -> None:
    with suppress(OSError, AttributeError):
        ctypes.CDLL("libc.so.6").malloc_trim(0)


def _resident() -> int:
    return psutil.Process().memory_info().rss


class Gauge(Protocol):
    limit: int
    """Bytes for this process."""

    def peak(self, work: Callable[[], object]) -> int: ...


def gauge_for(world: World, runtime: Runtime) -> Gauge:
    return _CudaGauge(world, runtime) if world.device.type == "cuda" else _CpuGauge(world, runtime)


class _CudaGauge:
    def __init__(self, world: World, runtime: Runtime) -> None:
        self._device = world.device
        self.limit = torch.cuda.mem_get_info(self._device)[0] + torch.cuda.memory_reserved(self._device)
        if runtime.memory_limit != "auto":
            self.limit = min(self.limit, hardware.memory_limit(runtime))

    def peak(self, work: Callable[[], object]) -> int:
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(self._device)
        work()
        return torch.cuda.max_memory_reserved(self._device)


class _CpuGauge:
    def __init__(self, world: World, runtime: Runtime) -> None:
        self.limit = host_memory(runtime, world.local_size)

    def peak(self, work: Callable[[], object]) -> int:
        _release_freed_memory()  # or it would count as in use
        highest = _resident()
        finished = threading.Event()

        def watch() -> None:
            nonlocal highest
            while not finished.wait(_SAMPLE_SECONDS):
                highest = max(highest, _resident())

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            work()
        finally:
            finished.set()
            watcher.join()
        return max(highest, _resident())
