"""The few file operations that the store is built on, for a local folder and for object storage.

Every path has a place on this machine, `local(path)`: the file itself, or its slot in the read cache. Nothing is
ever renamed in object storage, and no listing is cached.
"""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import TypeVar

from stagetune.training.base.errors import InputError, TransientError, explain
from stagetune.training.base.filesystems import filesystem, http_status, is_denial, remove, replacing, sync
from stagetune.training.base.redaction import redact

T = TypeVar("T")
_RETRY_PAUSES = (0.5, 2.0)


class Storage(ABC):
    def __init__(self, root: Path) -> None:
        self._root = root

    def local(self, path: str) -> Path:
        return self._root / path

    @abstractmethod
    def address(self, path: str) -> str:
        """Where people can find it."""

    @abstractmethod
    def read(self, path: str) -> bytes:
        """Raises FileNotFoundError."""

    @abstractmethod
    def write(self, path: str, content: bytes) -> None:
        """Readers see the old content or the new, never a part."""

    @abstractmethod
    def create(self, path: str, content: bytes) -> bool:
        """Like `write`, but the first writer wins. Returns whether that was this one."""

    @abstractmethod
    def children(self, folder: str) -> list[str]:
        """Sorted names; none for a missing folder."""

    @abstractmethod
    def sizes(self, folder: str) -> dict[str, int]:
        """Of all files below the folder, by their path within it."""

    @abstractmethod
    def push(self, path: str) -> None:
        """Makes the file at `local(path)` durable."""

    @abstractmethod
    def pull(self, path: str) -> None:
        """Refreshes the file at `local(path)`."""

    def delete(self, path: str) -> None:
        """A file or a folder, if it is there."""
        remove(self.local(path))


def files_below(folder: Path) -> dict[str, int]:
    sizes = {}
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            with suppress(FileNotFoundError):
                sizes[path.relative_to(folder).as_posix()] = path.stat().st_size
    return dict(sorted(sizes.items()))


class LocalStorage(Storage):
    def address(self, path: str) -> str:
        return str(self.local(path))

    def read(self, path: str) -> bytes:
        return self.local(path).read_bytes()

    def write(self, path: str, content: bytes) -> None:
        self._put(path, content, os.replace)

    def create(self, path: str, content: bytes) -> bool:
        try:
            self._put(path, content, os.link)
        except FileExistsError:
            return False
        return True

    def _put(self, path: str, content: bytes, commit: Callable[[Path, Path], object]) -> None:
        with replacing(self.local(path), commit) as partial:
            partial.write_bytes(content)
        sync(partial.parent)

    def children(self, folder: str) -> list[str]:
        try:
            return sorted(child.name for child in self.local(folder).iterdir() if not child.name.startswith("."))
        except (FileNotFoundError, NotADirectoryError):
            return []

    def sizes(self, folder: str) -> dict[str, int]:
        return files_below(self.local(folder))

    def push(self, path: str) -> None:
        sync(self.local(path))
        sync(self.local(path).parent)

    def pull(self, path: str) -> None:
        pass


class RemoteStorage(Storage):
    def __init__(self, url: str, cache: Path) -> None:
        super().__init__(cache)
        self._shown = redact(url).rstrip("/")
        self._remote, prefix = filesystem(url)
        self._prefix = prefix.rstrip("/")

    def address(self, path: str) -> str:
        return f"{self._shown}/{path}"

    def read(self, path: str) -> bytes:
        return bytes(self._call(self._remote.cat_file, path))

    def write(self, path: str, content: bytes) -> None:
        self._call(lambda full: self._remote.pipe_file(full, content), path)

    def create(self, path: str, content: bytes) -> bool:
        try:
            self._call(lambda full: self._remote.pipe_file(full, content, mode="create"), path)
        except FileExistsError:
            return self.read(path) == content  # our own first try may have landed, and only its answer been lost
        return True

    def children(self, folder: str) -> list[str]:
        try:
            listed = self._call(lambda full: self._remote.ls(full, detail=False), folder)
        except FileNotFoundError:
            return []
        return sorted({entry.rstrip("/").rpartition("/")[2] for entry in listed if entry != f"{self._prefix}/{folder}"})

    def sizes(self, folder: str) -> dict[str, int]:
        below = f"{self._prefix}/{folder}/"
        found = self._call(lambda full: self._remote.find(full, detail=True), folder)
        return {name.removeprefix(below): details["size"] for name, details in found.items() if name.startswith(below)}

    def push(self, path: str) -> None:
        self._call(lambda full: self._remote.put_file(str(self.local(path)), full), path)

    def pull(self, path: str) -> None:
        with replacing(self.local(path)) as partial:
            self._call(lambda full: self._remote.get_file(full, str(partial)), path)

    def delete(self, path: str) -> None:
        for file in [f"{path}/{name}" for name in self.sizes(path)] or [path]:
            with suppress(FileNotFoundError):
                self._call(self._remote.rm_file, file)
        super().delete(path)

    def _call(self, operation: Callable[[str], T], path: str) -> T:
        pauses = list(_RETRY_PAUSES)
        while True:
            try:
                return operation(f"{self._prefix}/{path}")
            except (FileNotFoundError, FileExistsError):
                raise
            except Exception as error:  # every back end has errors of its own
                if http_status(error) == HTTPStatus.PRECONDITION_FAILED:  # s3fs knows only Amazon's wording of it
                    raise FileExistsError(path) from error
                if http_status(error) == HTTPStatus.NOT_IMPLEMENTED:
                    fix = "use a server that supports conditional writes (If-None-Match)"
                    raise InputError(str(error), place=self._shown, fix=fix) from error
                if is_denial(error):
                    fix = "check the credentials in the environment, and their rights to the store"
                    raise InputError(str(error), place=self._shown, fix=fix) from error
                if (explained := explain(error)).cause.startswith("the disk is full"):
                    raise explained from error
                if not pauses:
                    fix = "check the network and the endpoint, then run the same command again"
                    raise TransientError(explained.cause, place=self._shown, fix=fix) from error
                time.sleep(pauses.pop(0))
