"""What this machine offers, found without importing torch so that planning stays quick."""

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

from stagetune.training.pipeline.config.schema import Runtime
from stagetune.training.pipeline.config.values import size_in_bytes

_CGROUP_LIMITS = {"": "/sys/fs/cgroup{}/memory.max", "memory": "/sys/fs/cgroup/memory{}/memory.limit_in_bytes"}
"""By controller: version 2 names none."""


@cache
def gpus() -> tuple[str, ...]:
    """Name and memory of each GPU that torch will see."""
    if version("torch").endswith("+cpu") or not shutil.which("nvidia-smi"):
        return ()
    query = ["nvidia-smi", "--query-gpu=name,memory.total", "--format=csv,noheader"]
    answer = subprocess.run(query, capture_output=True, text=True, check=False)
    found = answer.stdout.splitlines() if answer.returncode == 0 else []
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is not None:
        found = found[: len([entry for entry in visible.split(",") if entry.strip() not in ("", "-1")])]
    return tuple(found)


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
    }
