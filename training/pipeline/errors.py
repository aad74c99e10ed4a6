"""Errors that users see: each names the place, the cause and the fix."""


class StagetuneError(Exception):
    """Something failed while running. The command exits 1."""

    exit_status = 1

    def __init__(self, cause: str, *, place: str | None = None, fix: str | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.place = place
        self.fix = fix

    def __str__(self) -> str:
        headline = f"{self.place}: {self.cause}" if self.place else self.cause
        return f"{headline}\nFix: {self.fix}" if self.fix else headline


class InputError(StagetuneError):
    """The config or the data is at fault, so trying again cannot help. The command exits 2."""

    exit_status = 2


class TransientError(StagetuneError):
    """Trying again, from the newest checkpoint, may well work."""


class OutOfMemoryError(StagetuneError):
    """Trying again with a smaller micro-batch may work."""


_DISK_FULL = ("No space left on device", "Disk quota exceeded", "File too large")
_OUT_OF_MEMORY = ("CUDA out of memory", "can't allocate memory", "CUBLAS_STATUS_ALLOC_FAILED", "std::bad_alloc")


def is_disk_full(error: BaseException) -> bool:
    return any(sign in str(error) for sign in _DISK_FULL)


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
    elif isinstance(error, MemoryError) or "OutOfMemoryError" in text or any(sign in text for sign in _OUT_OF_MEMORY):
        explained = OutOfMemoryError(
            f"out of memory ({text.splitlines()[0][:200]})", fix="use shorter samples, a smaller model or more memory"
        )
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
