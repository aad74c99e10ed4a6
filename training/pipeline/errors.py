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
