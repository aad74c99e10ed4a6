"""Finds out why a torchrun job failed. It exits 1 for every cause, and healthy ranks add errors of their own."""

import re
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stagetune.training.base.errors import (
    InputError,
    OutOfMemoryError,
    StagetuneError,
    StoppedError,
    TransientError,
    UnrepeatableError,
)
from stagetune.training.base.redaction import redact
from stagetune.training.pipeline.launch import FAILURE_FILE, Failure

OUTPUT_FILE = "output.log"
_OOM_FILE = "oom-kill"
_SLURM_OOM = re.compile(r"Detected \d+ oom[-_]kill event|task \d+: Out Of Memory")
_ERROR_TYPES = {
    error.__name__: error for error in (InputError, OutOfMemoryError, StoppedError, TransientError, UnrepeatableError)
}
_TAIL_LINES = 8
_RESERVED_BYTES = 1 << 15


def reserve_room_for_failure(folder: Path) -> None:
    """So that the main rank, the one that writes, can still say that the disk is full. JSON ignores the spaces."""
    (folder / FAILURE_FILE.format(rank=0)).write_text(" " * _RESERVED_BYTES)


@contextmanager
def noting_oom_kills(folder: Path) -> Iterator[None]:
    """For the machine that the workers run on."""
    before = _oom_kills()
    try:
        yield
    finally:
        if _oom_kills() > before:
            (folder / _OOM_FILE).touch()


def _oom_kills() -> int:
    """How many processes the kernel has killed for memory since it booted."""
    with suppress(OSError):
        if match := re.search(r"^oom_kill (\d+)", Path("/proc/vmstat").read_text(), re.MULTILINE):
            return int(match[1])
    return 0


def diagnose(folder: Path, status: int) -> StagetuneError:
    output = redact((folder / OUTPUT_FILE).read_text(encoding="utf-8", errors="replace"))
    failures = sorted(_failures(folder), key=lambda failure: (failure.secondhand, failure.time))
    signals = [int(number) for number in re.findall(r"exitcode\s*: -(\d+)", output)] + [-status] * (status < 0)
    kernel_killed = signal.SIGKILL in signals and folder / _OOM_FILE in folder.iterdir()  # NFS looks again to list
    again = "run the same command again; it resumes from the newest checkpoint"

    error: StagetuneError
    if failures and not failures[0].secondhand:
        first = failures[0]
        kind = _ERROR_TYPES.get(first.error_type, StagetuneError)
        blame = f"rank {first.rank}: " if kind is StagetuneError and first.rank else ""
        error = kind(blame + first.cause, place=first.place, fix=first.fix or again)
        output = first.traceback
    elif kernel_killed or _SLURM_OOM.search(output):
        error = OutOfMemoryError("the kernel killed a worker for lack of memory", fix="lower runtime.memory_limit")
    elif signals:
        error = StoppedError(f"a process of the job was killed by {signal.Signals(signals[0]).name}", fix=again)
    elif failures:
        error = StoppedError(f"rank {failures[0].rank} lost its peers: {failures[0].cause}", fix=again)
    else:
        tail = "\n".join(output.strip().splitlines()[-_TAIL_LINES:])
        error = StoppedError(f"the job exited with status {status}:\n{tail}", fix=again)
    error.add_note(output)
    return error


def _failures(folder: Path) -> Iterator[Failure]:
    for file in folder.glob(FAILURE_FILE.format(rank="*")):
        with suppress(ValueError):  # still blank, or cut short by a kill
            yield Failure.model_validate_json(file.read_bytes())
