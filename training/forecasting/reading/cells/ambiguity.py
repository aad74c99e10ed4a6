"""Questions that only a whole file can answer, such as whether 03/04 is in March.

Files are streamed, so reading goes ahead on a guess. If a later cell proves the guess wrong, the table is read again.
"""

from collections.abc import Callable, Collection, Iterable

from stagetune.training.base.errors import InputError


class StartOver(Exception):
    """Cells already read relied on a guess that has now been ruled out."""


class BadCell(Exception):
    """Raised where only the row's number is known."""

    def __init__(self, row: int, cause: str, fix: str) -> None:
        super().__init__(cause)
        self.row = row
        self.cause = cause
        self.fix = fix

    def at(self, place: Callable[[int], str]) -> InputError:
        return InputError(self.cause, place=place(self.row), fix=self.fix)


class Convention:
    def __init__(self, options: Iterable[str]) -> None:
        self.options = list(options)
        self._relied_on: str | None = None

    @property
    def settled(self) -> bool:
        return len(self.options) == 1

    def narrow(self, fitting: Collection[str]) -> bool:
        """Keeps the options that fit a cell. False, and nothing changes, if none of them does."""
        remaining = [option for option in self.options if option in fitting]
        if not remaining:
            return False
        self.options = remaining
        if self._relied_on not in (None, *remaining):
            self._relied_on = None
            raise StartOver
        return True

    def guess(self) -> str:
        self._relied_on = self.options[0]
        return self._relied_on


def shown(cell: object) -> str:
    """A cell, short and harmless enough for a message."""
    text = str(cell).strip()
    return repr(text if len(text) <= 60 else f"{text[:57]}...")
