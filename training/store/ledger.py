"""What a name's models have forecast: an append-only log, names/<name>/ledger/000001.json and on. It is never pruned.

An entry's table is stored first, under its digest, and the entry is then added by exclusive create. So a kill leaves a
whole entry or none, and of two writers the loser looks again. Each full hundred of entries is also copied into one
bundle, or every tick would make a request for each tick before it.
"""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

from pydantic import BaseModel, Field

from stagetune.training.store.records import encode, now, try_record
from stagetune.training.store.storage import Storage

_BUNDLED = 100


class Entry(BaseModel):
    time: str = Field(default_factory=now)
    version: int

    first: datetime
    last: datetime
    """The range of its origins."""

    scheduled: bool = False

    promised: dict[str, float] = {}
    """The version's held-out scores, with `change`, that of its loss from the baseline's, if it is known.

    Those of a further target have its name first, as in `range_change`.
    """

    table: str = ""
    """The sha256 of a Parquet file."""


class _Bundle(BaseModel):
    entries: dict[int, Entry]


class Ledger:
    def __init__(self, storage: Storage, name: str) -> None:
        self.storage = storage
        self._folder = f"names/{name}/ledger"
        self._entries: dict[int, Entry | None] = {}
        self._bundled: set[int] = set()  # the last number of each bundle that is known to be whole
        self.problems: list[str] = []  # what was passed over as damaged; it must not stop new forecasts

    def entries(self) -> list[Entry]:
        """As of now, oldest first."""
        listed = {int(name[:-5]) for name in self.storage.children(self._folder) if name[:-5].isdigit()}
        new, copies = sorted(listed - self._entries.keys()), dict[int, Entry]()
        for last in (number for number in new if number % _BUNDLED == 0):
            if bundle := try_record(self.storage, self._bundle_path(last), _Bundle):
                copies |= bundle.entries
                self._bundled.add(last)
        self._entries |= {number: copies.get(number) or self._read(number) for number in new}
        return list(filter(None, self._entries.values()))

    def length(self) -> int:
        """It tells cheaply whether anything was added."""
        return len(self.storage.children(self._folder))

    def table(self, entry: Entry) -> bytes | None:
        path = self._table_path(entry.table)
        with suppress(FileNotFoundError):
            if hashlib.sha256(content := self.storage.read(path)).hexdigest() == entry.table:
                return content
        self._note_damage(path)
        return None

    def add(self, make: Callable[[list[Entry]], tuple[Entry, bytes] | None]) -> Entry | None:
        """Appends what `make` finds to be new beside the entries so far, asking again if someone else got in first."""
        while made := make(self.entries()):
            entry, content = made
            entry.table = hashlib.sha256(content).hexdigest()
            self.storage.write(self._table_path(entry.table), content)
            if self.storage.create(self._entry_path(number := max(self._entries, default=0) + 1), encode(entry)):
                self._entries[number] = self._read(number)
                self._bundle()
                return entry
        return None

    def verify(self) -> list[str]:
        for entry in self.entries():
            self.table(entry)
        for number in self._entries:  # a bundle would hide their damage
            self._read(number)
        return self.problems

    def _read(self, number: int) -> Entry | None:
        if (entry := try_record(self.storage, self._entry_path(number), Entry)) is None:
            self._note_damage(self._entry_path(number))
        return entry

    def _bundle(self) -> None:
        """Writes the bundles that are due, and any that are missing or damaged."""
        for last in {number for number in self._entries if number % _BUNDLED == 0} - self._bundled:
            own = {number: entry for number in range(last, last - _BUNDLED, -1) if (entry := self._entries.get(number))}
            self.storage.write(self._bundle_path(last), encode(_Bundle(entries=own)))
            self._bundled.add(last)

    def _bundle_path(self, last: int) -> str:
        return f"{self._folder}/bundles/{last:06d}.json"

    def _entry_path(self, number: int) -> str:
        return f"{self._folder}/{number:06d}.json"

    def _table_path(self, digest: str) -> str:
        return f"{self._folder}/tables/{digest}.parquet"

    def _note_damage(self, path: str) -> None:
        problem = f"{self.storage.address(path)}: these recorded forecasts are damaged; restore them from a backup"
        if problem not in self.problems:
            self.problems.append(problem)
