"""Errors that users see: each names the place, the cause and the fix, and none holds a secret."""

import re

from stagetune.training.base.redaction import redact


class StagetuneError(Exception):
    """Something failed while running. The command exits 1."""

    exit_status = 1

    def __init__(self, cause: str, *, place: str | None = None, fix: str | None = None) -> None:
        self.cause = redact(cause)
        self.place = place and redact(place)
        self.fix = fix and redact(fix)
        super().__init__(self.cause)

    def __str__(self) -> str:
        headline = f"{self.place}: {self.cause}" if self.place else self.cause
        return f"{headline}\nFix: {self.fix}" if self.fix else headline


class InputError(StagetuneError):
    """The config or the data is at fault, so trying again cannot help. The command exits 2."""

    exit_status = 2


class TransientError(StagetuneError):
    """Trying again, from the newest checkpoint, may well work."""


class StoppedError(TransientError):
    """The job was ended from outside. Whether to try again depends on who did it."""


class OutOfMemoryError(StagetuneError):
    """Trying again with a smaller micro-batch may work."""


class UnrepeatableError(StagetuneError):
    """The model needs an operation that torch cannot repeat exactly. Trying again without insisting on that works."""


_DISK_FULL = ("No space left on device", "Disk quota exceeded", "File too large")
_OUT_OF_MEMORY = re.compile(
    r"OutOfMemoryError|can't allocate memory|std::bad_alloc"
    r"|(CUDA|Cuda)[^\n]*out of memory"  # from torch's allocator, the runtime, the driver or NCCL
    r"|CU[A-Z]+_\w*ALLOC(ATION)?_FAILED"  # from cuBLAS, cuDNN and their kin
)
_UNREPEATABLE = re.compile(r"RuntimeError: (.+?) does not have a deterministic implementation")


def is_disk_full(error: BaseException) -> bool:
    return any(sign in str(error) for sign in _DISK_FULL)


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(f"{type(error).__name__}: {error}"))


def explain(error: Exception) -> StagetuneError:
    """Any exception as one of ours. Libraries wrap these conditions in their own types, so the text is what tells."""
    if isinstance(error, StagetuneError):
        return error
    text = f"{type(error).__name__}: {error}"
    explained: StagetuneError
    if is_disk_full(error):
        explained = StagetuneError(
            "the disk is full; nothing already stored is harmed",
            place=str(getattr(error, "filename", None) or "runtime.store"),
            fix="free some space (`stagetune store gc CONFIG` helps) and run the same command again",
        )
    elif is_out_of_memory(error):
        explained = OutOfMemoryError(
            f"out of memory ({text.splitlines()[0][:200]})", fix="use shorter samples, a smaller model or more memory"
        )
    elif operation := _UNREPEATABLE.match(text):
        explained = UnrepeatableError(f"torch has no deterministic form of {operation[1]}")
    elif isinstance(error, ConnectionError | TimeoutError):
        explained = TransientError(text, fix="run the same command again")
    elif isinstance(error, OSError) and error.filename:
        explained = StagetuneError(
            error.strerror or text, place=str(error.filename), fix="check the path and its rights"
        )
    else:
        explained = StagetuneError(text, fix="run it again with --debug to see the traceback")
    explained.__cause__ = error
    return explained
