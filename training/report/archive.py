"""Reports that belong to a name and to no version: names/<name>/reports/<kind>-<id>/. The collector leaves them."""

from collections.abc import Mapping
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel, Field

from stagetune.training.base.hashing import digest_json
from stagetune.training.report.layout import Page
from stagetune.training.report.page import REPORT_FILE
from stagetune.training.store.records import encode, try_record
from stagetune.training.store.storage import Storage

_ENTRY_FILE = "entry.json"


class Entry(BaseModel):
    kind: str
    """The command that wrote it."""

    folder: str
    """In the store. It holds REPORT_FILE."""

    title: str
    headline: str

    created: str = Field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="microseconds"))
    """Finer than it is shown, so that two reports of one second keep their order."""

    about: list[str] = []
    """What tells it from others of its kind."""

    version: int | None = None

    files: list[str] = []
    """Those beside it that it links to."""


class Archive:
    def __init__(self, storage: Storage, name: str) -> None:
        self._storage = storage
        self._folder = f"names/{name}/reports"

    def keep(self, kind: str, question: object, page: Page, files: Mapping[str, bytes] | None = None) -> Path:
        """Returns the folder on this machine. A report replaces the earlier one with the same JSON `question`."""
        folder = f"{self._folder}/{kind}-{digest_json(question)[:12]}"
        headline = page.callouts[0].headline if page.callouts else page.subtitle
        about = [f"{label}: {value}" for label, value in page.facts.items()]
        entry = Entry(
            kind=kind, folder=folder, title=page.title, headline=headline, about=about, files=list(page.files)
        )
        entry.version = page.version and page.version[0]
        for name, content in {**(files or {}), REPORT_FILE: page.html().encode(), _ENTRY_FILE: encode(entry)}.items():
            self._storage.write(f"{folder}/{name}", content)
            self._storage.pull(f"{folder}/{name}")
        return self._storage.local(folder)

    def newest_first(self) -> list[Entry]:
        paths = (f"{self._folder}/{name}/{_ENTRY_FILE}" for name in self._storage.children(self._folder))
        entries = filter(None, (try_record(self._storage, path, Entry) for path in paths))
        return sorted(entries, key=lambda entry: entry.created, reverse=True)
