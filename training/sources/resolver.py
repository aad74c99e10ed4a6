"""Resolves data and starting models to digests at the start of every run, so that a schedule sees new data."""

import contextlib
import json
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import compress
from pathlib import Path

from stagetune.training.base.errors import InputError
from stagetune.training.base.filesystems import is_url, replacing
from stagetune.training.base.hashing import digest_json, file_stamps
from stagetune.training.sources.hub import hub_source
from stagetune.training.sources.listing import has_changed, list_files
from stagetune.training.sources.source import SCRATCH, Source, SourceFile

_READERS = 8

Test = Callable[[SourceFile], bool]


def _changed_since_start(name: str) -> InputError:
    return InputError("it changed while it was being read", place=name, fix="run the same command again")


class Resolver:
    def __init__(self, memory: Path, is_stored: Callable[[str], bool] = lambda _: False) -> None:
        """The file `memory` remembers digests by each file's stamp. `is_stored` knows the store's own paths."""
        self._memory = memory
        self._is_stored = is_stored
        self._used: dict[str, str] = {}
        self._models: dict[tuple[str, bool], Source] = {}
        try:
            self._known: dict[str, str] = dict(json.loads(memory.read_bytes()))
        except (OSError, ValueError, TypeError):
            self._known = {}

    def files(self, *locations: str, keep: Test = lambda _: True, is_output: Test | None = None) -> Source:
        """The files at these locations, in order, that `keep` accepts. The digest covers names and contents.

        `is_output` reads a file to tell whether a command wrote it, which makes it no data. Answers are remembered.
        """
        listed = [file for location in locations for file in list_files(location)]
        if not any(map(self._is_stored, locations)):  # a store inside the data's folder is not data
            listed = [file for file in listed if not self._is_stored(file.url)]
        with ThreadPoolExecutor(_READERS) as pool:
            files = tuple(pool.map(self._with_digest, list(filter(keep, listed))))
            if is_output:
                files = tuple(compress(files, pool.map(lambda file: self._is_data(file, is_output), files)))
        if not files:
            raise InputError(
                f"none of its {len(listed)} files is of a kind that this recipe reads",
                place=", ".join(locations),
                fix="point data.path at the data files",
            )
        return Source(
            digest_json([(file.name, file.digest) for file in files]),
            label=f"{len(files)} files",
            parts={file.name: file.digest[:12] for file in files},
            files=files,
        )

    def model(self, init: str, key: str, weights: bool = True) -> Source:
        """A starting model. `key` is the config key that names it, for errors. A tokenizer needs no `weights`."""
        if (init, weights) not in self._models:
            self._models[init, weights] = self._resolve_model(init, key, weights)
        return self._models[init, weights]

    def remembered(self, question: object, answer: Callable[[], str]) -> str:
        """For a digest that is slow to work out. `question` is JSON, and holds all that it depends on."""
        entry = digest_json(question)
        self._used[entry] = self._used.get(entry) or self._known.get(entry) or answer()
        return self._used[entry]

    def remember(self) -> None:
        """Saves the digests of this run's files. Losing them only costs time."""
        if self._used != self._known:
            with contextlib.suppress(OSError), replacing(self._memory) as partial:
                partial.write_text(json.dumps(self._used))

    def _resolve_model(self, init: str, key: str, weights: bool) -> Source:
        if init.startswith(SCRATCH):
            return Source(digest_json(init), label=init, preset=init.removeprefix(SCRATCH))
        folder = Path(init)
        if not folder.is_absolute():
            return hub_source(init, key, weights)
        if not folder.is_dir():
            raise InputError(f"there is no folder {init}", place=key, fix="name a folder, a Hub id or scratch:PRESET")
        listed = self.files(init)

        def unchanged() -> Path:
            if (current := self.files(init)).digest != listed.digest:
                differing = sorted(name for name, _ in set(current.parts.items()) ^ set(listed.parts.items()))
                raise _changed_since_start(str(folder.joinpath(*differing[:1])))
            return folder

        return Source(listed.digest, label=f"folder {listed.digest[:8]}", parts=listed.parts, folder=unchanged)

    def _is_data(self, file: SourceFile, is_output: Test) -> bool:
        entry = f"kind of {file.digest}"
        # Only "data" is remembered: leaving a file out may depend on the settings for reading it.
        if entry in self._known or not is_output(file):
            self._used[entry] = "data"
        return entry in self._used

    def _with_digest(self, file: SourceFile) -> SourceFile:
        identity = digest_json([file.url, file.stamp])  # hashed, since a URL may hold a secret
        digest = (self._known.get(identity) or self._used.get(identity)) if file.stamp else None
        if digest is None:
            try:
                digest = file.read_digest()
            except OSError as error:
                fix = "check that it exists and that you may read it"
                raise InputError(f"cannot be read: {error.strerror or error}", place=file.url, fix=fix) from error
        if file.stamp:
            self._used[identity] = digest
        return replace(file, digest=digest)


class Watch:
    """Checks that a stage read the sources that its key names.

    Otherwise new bytes would be stored under the old bytes' key, and served whenever those come back.
    """

    def __init__(self, sources: Iterable[Source]) -> None:
        """Made just before the stage starts."""
        self._sources = list(sources)
        self._files = [file for source in self._sources for file in source.files or ()]
        models = [(source.folder(), source.parts) for source in self._sources if source.folder]
        self._names = {Path(file.url): file.name for file in self._files if not is_url(file.url)}
        self._names |= {folder / name: str(folder / name) for folder, names in models for name in names}
        self._stamps = file_stamps(self._names)

    def check(self, *, strictly: bool) -> None:
        """`strictly` also refuses a file that was written to and has its old bytes again."""
        for source in self._sources:
            if source.folder:
                source.folder()
        with ThreadPoolExecutor(_READERS) as pool:
            names = [file.name for file in compress(self._files, pool.map(has_changed, self._files))]
        if strictly:
            stamps = file_stamps(self._names)
            names += [name for path, name in self._names.items() if stamps.get(path) != self._stamps.get(path)]
        if names:
            raise _changed_since_start(names[0])
