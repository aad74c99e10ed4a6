"""The store: the only authority on what is done."""

import json
import os
from contextlib import suppress
from pathlib import Path

from stagetune.training.base.errors import InputError
from stagetune.training.base.filesystems import is_url
from stagetune.training.base.hashing import digest_json
from stagetune.training.config.schema import Runtime
from stagetune.training.store.artifacts import Artifacts
from stagetune.training.store.layout import FORMAT_FILE
from stagetune.training.store.leases import Leases
from stagetune.training.store.privacy import make_private
from stagetune.training.store.storage import LocalStorage, RemoteStorage, Storage

STORE_FORMAT = 1
_OWN_FOLDERS = ("artifacts", "work", "names", "leases", "cache")


def user_folder() -> Path:
    """For what belongs to this user on this machine, and to no store."""
    return Path(os.environ.get("STAGETUNE_HOME") or Path.home() / ".local/share/stagetune")


class Store:
    storage: Storage

    cache: Path
    """On this machine, for whatever can be lost at no cost but time."""

    def __init__(self, runtime: Runtime) -> None:
        """Writes nothing to the store. Refuses a store in a newer format."""
        url = runtime.store.removeprefix("file://")
        shared_cache = runtime.cache or user_folder() / "cache"
        self.cache = Path(shared_cache, digest_json(url)[:16]) if runtime.cache or is_url(url) else Path(url, "cache")
        self.storage = RemoteStorage(url, self.cache / "store") if is_url(url) else LocalStorage(Path(url))
        self.artifacts = Artifacts(self.storage)
        self.leases = Leases(self.storage)
        self.exists = self._check_format()
        self._has_cache_apart = bool(runtime.cache or is_url(url))
        if self.exists and self._has_cache_apart:  # merely reading a remote store fills it
            with suppress(OSError):  # whatever needs to write there will say so
                make_private(self.cache.parent, self.cache.name)

    def cache_of(self, name: str) -> Path:
        return self.cache / "names" / name

    def create(self) -> None:
        """Also puts back any of its folders that was deleted, as private as the first time."""
        # The collector deletes what it does not know in these folders, so they must not be someone else's.
        taken = [folder for folder in _OWN_FOLDERS if not self.exists and self.storage.children(folder)]
        if taken and not self._check_format():
            raise InputError(
                f"it has a folder named {taken[0]} but no {FORMAT_FILE}, so it is not a store",
                place=self.storage.address(""),
                fix="point runtime.store at a new or empty folder",
            )
        try:
            if isinstance(self.storage, LocalStorage):
                make_private(self.storage.local(""), *_OWN_FOLDERS)
            if self._has_cache_apart:
                make_private(self.cache.parent, self.cache.name)
            if not self.exists:
                self.storage.create(FORMAT_FILE, json.dumps({"format": STORE_FORMAT}).encode())
        except (FileNotFoundError, FileExistsError, PermissionError, NotADirectoryError) as error:
            fix = "create the bucket, or set runtime.store and runtime.cache to places you may write to"
            raise InputError(f"cannot be written to: {error}", place=self.storage.address(""), fix=fix) from error
        self.exists = self._check_format()

    def owns(self, location: str) -> bool:
        folders = [self.storage.address(folder) for folder in _OWN_FOLDERS] + [str(self.cache)]
        return location == self.storage.address(FORMAT_FILE) or location.startswith(tuple(f"{f}/" for f in folders))

    def names(self) -> list[str]:
        return self.storage.children("names")

    def _check_format(self) -> bool:
        place = self.storage.address(FORMAT_FILE)
        try:
            found = int(json.loads(self.storage.read(FORMAT_FILE))["format"])
        except (FileNotFoundError, NotADirectoryError):
            return False
        except (ValueError, KeyError, TypeError):
            fix = f'if this version wrote the store, put {{"format": {STORE_FORMAT}}} in that file'
            raise InputError("the store's format cannot be read", place=place, fix=fix) from None
        if found > STORE_FORMAT:
            raise InputError(
                f"the store has format {found}, and this version reads up to {STORE_FORMAT}",
                place=place,
                fix="upgrade Stagetune, or set runtime.store to another place",
            )
        return True
