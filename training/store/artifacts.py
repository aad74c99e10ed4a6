"""Immutable stage outputs.

    artifacts/<kind>/<key>/<attempt>/...       the files, under a prefix that no one else writes to
    artifacts/<kind>/<key>/000001.json         the manifest, created last: no manifest, no artifact
    artifacts/<kind>/<key>/000001.damaged      left when a digest check fails

A forced or repaired stage publishes the next generation; the newest one is the answer for its key.
"""

import hashlib
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict

from stagetune.training.base.hashing import digest_json, file_stamps
from stagetune.training.store import bundle
from stagetune.training.store.keys import CacheKey
from stagetune.training.store.layout import KEY, LOG_FOLDER
from stagetune.training.store.migration import STORED_NAMES
from stagetune.training.store.records import DamagedError, encode, now, read_record, try_record
from stagetune.training.store.storage import Storage


class Ref(BaseModel):
    model_config = ConfigDict(frozen=True)

    kind: str
    key: str
    digest: str


class Manifest(BaseModel):
    model_config = STORED_NAMES

    key: str
    generation: int
    attempt: str
    cache_key: CacheKey
    files: dict[str, bundle.FileEntry]
    digest: str
    notes: dict[str, Any]
    warnings: list[str]
    created: str

    @property
    def ref(self) -> Ref:
        return Ref(kind=self.cache_key.kind, key=self.key, digest=self.digest)

    @property
    def folder(self) -> str:
        return f"{home(self.cache_key.kind, self.key)}/{self.attempt}"

    @property
    def path(self) -> str:
        return _manifest_path(self.cache_key.kind, self.key, self.generation)


@dataclass(frozen=True)
class Lookup:
    manifest: Manifest | None
    next_generation: int
    problem: str | None = None
    """Why the newest generation cannot be used."""


def home(kind: str, key: str) -> str:
    return f"artifacts/{kind}/{key}"


def _manifest_path(kind: str, key: str, generation: int) -> str:
    return f"{home(kind, key)}/{generation:06d}.json"


class Artifacts:
    def __init__(self, storage: Storage) -> None:
        self._storage = storage
        self._verified: dict[str, object] = {}  # by folder: the stamps of its files when their digests were right

    def homes(self) -> list[tuple[str, str]]:
        """Every (kind, key)."""
        return [(kind, key) for kind in self._storage.children("artifacts") for key in self.keys(kind)]

    def keys(self, kind: str) -> list[str]:
        return list(filter(KEY.fullmatch, self._storage.children(f"artifacts/{kind}")))

    def generations(self, kind: str, key: str) -> dict[int, Manifest | None]:
        """Newest first. None stands for a manifest that cannot be read."""
        names = [name for name in self._storage.children(home(kind, key)) if name.endswith(".json")]
        numbers = sorted((int(name[:-5]) for name in names if name[:-5].isdigit()), reverse=True)
        return {number: try_record(self._storage, _manifest_path(kind, key, number), Manifest) for number in numbers}

    def lookup(self, kind: str, key: str) -> Lookup:
        """Checks the manifest and the sizes. Digests are checked by `open`."""
        for generation, manifest in self.generations(kind, key).items():
            problem = self._problem(manifest) if manifest else "its manifest is damaged"
            return Lookup(None if problem else manifest, generation + 1, problem)
        return Lookup(None, 1)

    def find(self, ref: Ref) -> Manifest:
        """Any whole generation with these very bytes."""
        for manifest in self.generations(ref.kind, ref.key).values():
            if manifest and manifest.digest == ref.digest and not self._problem(manifest):
                return manifest
        raise DamagedError(
            "the artifact is missing or damaged",
            place=self._storage.address(home(ref.kind, ref.key)),
            fix="rebuild it by running the config that made it, or choose another champion with `stagetune models`",
        )

    def open(self, manifest: Manifest, *, fresh: bool = False) -> Path:
        """The files on this machine, digests checked. Damage is recorded, so that the next lookup misses."""
        if fresh or self._verified.get(manifest.folder) != self._stamps(manifest):
            try:
                bundle.fetch(self._storage, manifest.folder, manifest.files, fresh=fresh)
            except DamagedError as error:
                self._storage.write(_marker(manifest), str(error.place).rpartition(f"{manifest.attempt}/")[2].encode())
                raise
            self._verified[manifest.folder] = self._stamps(manifest)
        return self._storage.local(manifest.folder)

    def folder(self, ref: Ref) -> Path:
        return self.open(self.find(ref))

    def peek(self, manifest: Manifest, name: str) -> bytes:
        """One file, its digest checked. Unlike `open` it writes nothing: no cached copy, and no mark of damage."""
        path = f"{manifest.folder}/{name}"
        with suppress(FileNotFoundError):
            if hashlib.sha256(content := self._storage.read(path)).hexdigest() == manifest.files[name].sha256:
                return content
        raise DamagedError("the file is missing or damaged", place=self._storage.address(path))

    def begin(self, cache_key: CacheKey) -> Path:
        """An empty folder for one attempt."""
        output = self._storage.local(f"{home(cache_key.kind, cache_key.digest)}/{uuid.uuid4().hex[:12]}")
        output.mkdir(parents=True)
        return output

    def publish(
        self, cache_key: CacheKey, generation: int, output: Path, notes: dict[str, Any], warnings: list[str]
    ) -> Manifest:
        """Returns the manifest that won, which is another attempt's if that one finished first."""
        folder = f"{home(cache_key.kind, cache_key.digest)}/{output.name}"
        files = bundle.seal(self._storage, folder)
        manifest = Manifest(
            key=cache_key.digest,
            generation=generation,
            attempt=output.name,
            cache_key=cache_key,
            files=files,
            digest=digest_json({name: f.sha256 for name, f in files.items() if not name.startswith(f"{LOG_FOLDER}/")}),
            notes=notes,
            warnings=warnings,
            created=now(),
        )
        if self._storage.create(manifest.path, encode(manifest)):
            self._verified[folder] = self._stamps(manifest)
        else:
            self._storage.delete(folder)
        return read_record(self._storage, manifest.path, Manifest)

    def withdraw(self, kind: str, key: str, generation: int) -> None:
        """Deletes a manifest, which leaves its files as a stray attempt."""
        path = _manifest_path(kind, key, generation)
        self._storage.delete(path.removesuffix("json") + "damaged")
        self._storage.delete(path)

    def _stamps(self, manifest: Manifest) -> object:
        return file_stamps(self._storage.local(manifest.folder) / name for name in manifest.files)

    def _problem(self, manifest: Manifest) -> str | None:
        sizes = self._storage.sizes(manifest.folder)
        if missing := next((name for name, entry in manifest.files.items() if sizes.get(name) != entry.size), None):
            return f"its file {missing} is missing or cut short"
        try:
            return f"its file {self._storage.read(_marker(manifest)).decode(errors='replace')} is damaged"
        except FileNotFoundError:
            return None


def _marker(manifest: Manifest) -> str:
    return manifest.path.removesuffix("json") + "damaged"
