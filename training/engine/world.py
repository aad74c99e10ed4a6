"""One process's place in a torchrun job: its rank, its device and its precision."""

import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from stagetune.training.base.errors import InputError, is_out_of_memory
from stagetune.training.config import hardware
from stagetune.training.engine import wire

T = TypeVar("T")
R = TypeVar("R")
_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def resolve_device(name: str, local_rank: int = 0) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index = int(name.partition(":")[2] or 0) + local_rank
    if index >= torch.cuda.device_count():
        raise InputError(
            f"GPU {index} is needed, and torch sees {torch.cuda.device_count()} GPUs",
            place="runtime.device",
            fix="set runtime.device=cpu, lower runtime.processes, or install a CUDA build of torch",
        )
    return torch.device("cuda", index)


def occupy_device(name: str, local_rank: int) -> torch.device:
    """A worker's device, made the current one. The run was planned for the GPUs that nvidia-smi lists, with a process
    for each and their names in the probe's key, so the CPU cannot stand in for them."""
    device = resolve_device(name, local_rank)
    fix = "install a build of torch that suits the GPU and its driver, or set runtime.device=cpu"
    if device.type == "cuda":
        try:
            torch.cuda.set_device(device)
            torch.ones(1, device=device)  # a build may see a GPU that it has no kernels for
        except RuntimeError as error:
            if is_out_of_memory(error):
                fix = "stop the program that fills it, or choose other GPUs with CUDA_VISIBLE_DEVICES"
            reason = str(error).partition("\n")[0]
            raise InputError(f"torch cannot use {device}: {reason}", place="runtime.device", fix=fix) from error
    elif name == "auto" and hardware.gpus():
        cause = f"torch {torch.__version__} cannot use this machine's GPU ({hardware.gpus()[0]})"
        raise InputError(cause, place="runtime.device", fix=fix)
    return device


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Through pinned memory, since a plain copy to a GPU waits for all the work that is queued there."""
    if tensor.is_cpu and device.type != "cpu":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def resolve_precision(name: str, device: torch.device) -> str:
    """`auto` is bf16 only where the hardware computes in it; emulated, it is far slower than fp32."""
    if name != "auto":
        return name
    if device.type == "cuda":
        with torch.cuda.device(device):  # it answers for the current GPU
            return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp32"
    return "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"


@dataclass
class World:
    """The default is a lone process on the CPU, which needs no torchrun."""

    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    precision: str = "fp32"
    rank: int = 0
    size: int = 1
    local_size: int = 1

    host_memory: float = math.inf
    """Bytes that this process may fill with tensors on the CPU."""

    stop_requested: bool = False
    """Set by SIGTERM while training; the trainer then checkpoints and stops."""

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def autocast(self) -> AbstractContextManager[Any]:
        return torch.autocast(self.device.type, _DTYPES[self.precision], enabled=self.precision != "fp32")

    def share(self, count: int) -> slice:
        """This rank's part of `count` items. It may be empty."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def sum(self, tensor: Tensor) -> Tensor:
        """Adds up over all ranks, in place."""
        if self.size > 1:
            dist.all_reduce(tensor)
        return tensor

    def gather(self, value: T) -> Sequence[T]:
        """Every rank's value, in rank order, on every rank. Values are plain data, since nothing is pickled: numbers,
        text, bytes, arrays, tensors (which arrive on the CPU) and DataFrames, in lists, tuples, sets and dicts."""
        if self.size == 1:
            return [value]
        message = np.frombuffer(wire.encode(value), np.uint8)
        lengths = [int(length) for length in self._all_gather(torch.tensor([len(message)]))]
        messages = self._all_gather(torch.from_numpy(np.pad(message, (0, max(lengths) - len(message)))))
        return [wire.decode(it[:length].cpu().numpy().tobytes()) for it, length in zip(messages, lengths, strict=True)]

    def _all_gather(self, tensor: Tensor) -> list[Tensor]:
        tensor = tensor.to(self.device)  # NCCL sends only from a GPU
        tensors = [torch.empty_like(tensor) for _ in range(self.size)]
        dist.all_gather(tensors, tensor)
        return tensors

    def map(
        self, function: Callable[[T], R], items: Sequence[T], progress: Callable[[int, int], None] = lambda *_: None
    ) -> list[R]:
        """Every item's result, in order, on every rank. Ranks take whole items, so their number changes no result.

        The results must be what `gather` takes.
        """
        mine = items[self.rank :: self.size]
        results = []
        for item in mine:
            results.append(function(item))
            progress(len(results), len(mine))
        shares = self.gather(results)
        return [shares[index % self.size][index // self.size] for index in range(len(items))]
