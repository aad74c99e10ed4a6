"""What this machine offers, and so what `auto` means in `runtime`. Imports no torch, so that planning stays quick."""

import os
import platform
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

import psutil

from stagetune.training.config.schema import Runtime
from stagetune.training.config.values import size_in_bytes

_CGROUP_LIMITS = {"": "/sys/fs/cgroup{}/memory.max", "memory": "/sys/fs/cgroup/memory{}/memory.limit_in_bytes"}
"""By controller: version 2 names none."""


def gpus() -> tuple[str, ...]:
    """Name and memory of each GPU that torch will see. A MIG slice goes by its id."""
    cards, visible = _ask_nvidia_smi("name,memory.total"), os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None or not cards:
        return cards
    found = []
    for entry in map(str.strip, visible.split(",")):
        if entry.startswith("MIG-"):
            found.append(entry)
        elif entry.isdecimal() and int(entry) < len(cards):
            found.append(cards[int(entry)])
        elif entry.startswith("GPU-") and len(places := _places_of(entry)) == 1:
            found.append(cards[places[0]])
        else:
            break  # as CUDA does at an entry that names no GPU
    return tuple(found)


def _places_of(start_of_uuid: str) -> list[int]:
    return [place for place, uuid in enumerate(_ask_nvidia_smi("uuid")) if uuid.startswith(start_of_uuid)]


@cache
def _ask_nvidia_smi(fields: str) -> tuple[str, ...]:
    """A line for each of the machine's GPUs, whichever are visible."""
    if version("torch").endswith("+cpu") or not shutil.which("nvidia-smi"):
        return ()
    query = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    return tuple(answer.stdout.splitlines()) if answer.returncode == 0 else ()


def _choice_of_gpus() -> dict[str, str]:
    """Where a machine's cards differ, CUDA may number them in another order than nvidia-smi, which it does not tell."""
    if len(set(_ask_nvidia_smi("name,memory.total"))) < 2:
        return {}
    return {name: os.environ[name] for name in ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER") if name in os.environ}


def processor() -> str:
    with suppress(OSError, StopIteration):
        lines = Path("/proc/cpuinfo").read_text().splitlines()
        name = next(line for line in lines if line.startswith("model name")).partition(":")[2].strip()
        return f"{name} with bf16" if any("avx512_bf16" in line for line in lines) else name
    return platform.processor() or platform.machine()


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def processes(runtime: Runtime) -> int:
    """On each node."""
    if runtime.processes != "auto":
        return runtime.processes
    return max(1, len(gpus())) if runtime.device in ("auto", "cuda") else 1


def memory_limit(runtime: Runtime) -> int:
    """For all processes of one node together."""
    if runtime.memory_limit != "auto":
        return size_in_bytes(runtime.memory_limit)
    limits = [psutil.virtual_memory().total]
    for path in _cgroup_limit_files():
        with suppress(OSError, ValueError):
            limits.append(int(path.read_text()))
    return min(limits)


def _cgroup_limit_files() -> Iterator[Path]:
    """Of this process's groups and all above them: Slurm limits the job, some levels above each of its tasks."""
    groups = dict.fromkeys(_CGROUP_LIMITS, "/")
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            groups |= dict.fromkeys(controllers.split(","), group)
    for controller, file in _CGROUP_LIMITS.items():
        own = Path(groups[controller])
        yield from (Path(file.format(group)) for group in (own, *own.parents))


def describe(runtime: Runtime) -> dict[str, object]:
    """What the probe's result depends on, beyond the model. The hardware settles what `precision: auto` becomes."""
    used = gpus() if runtime.device != "cpu" else ()
    slurm = {"runtime.slurm": runtime.slurm} if runtime.slurm else {}
    return {
        "hardware": "; ".join(used) or processor(),
        "runtime.device": runtime.device,
        "runtime.processes": processes(runtime),
        "runtime.nodes": runtime.nodes,
        "runtime.memory_limit": f"{round(memory_limit(runtime) / 2**20)}MB",
        **slurm,
        **(_choice_of_gpus() if used else {}),
    }
