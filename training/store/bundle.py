"""A folder of files with known sizes and digests: the body of an artifact or of a checkpoint."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from stagetune.training.base.hashing import digest_file
from stagetune.training.store.records import DamagedError
from stagetune.training.store.storage import Storage, files_below


class FileEntry(BaseModel):
    size: int
    sha256: str


def _describe(path: Path) -> FileEntry:
    return FileEntry(size=path.stat().st_size, sha256=digest_file(path))


def _matches(path: Path, entry: FileEntry) -> bool:
    return path.is_file() and _describe(path) == entry


def seal(storage: Storage, folder: str) -> dict[str, FileEntry]:
    """Stores what was written under `storage.local(folder)`. The caller then publishes the list, last."""
    files = {name: _describe(storage.local(folder) / name) for name in files_below(storage.local(folder))}
    for name in files:
        storage.push(f"{folder}/{name}")
    return files


def fetch(storage: Storage, folder: str, files: Mapping[str, FileEntry], *, fresh: bool = False) -> Path:
    """The folder on this machine, every digest checked. `fresh` checks the stored copy even if one is cached."""
    storage.local(folder).mkdir(parents=True, exist_ok=True)
    for name, entry in files.items():
        path = f"{folder}/{name}"
        if not fresh and _matches(storage.local(path), entry):
            continue
        with suppress(FileNotFoundError):
            storage.pull(path)
            if _matches(storage.local(path), entry):
                continue
        raise DamagedError(
            "the file is missing or damaged", place=storage.address(path), fix="`stagetune run CONFIG` rebuilds it"
        )
    return storage.local(folder)
