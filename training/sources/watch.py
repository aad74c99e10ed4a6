"""Checks that a stage read the sources that its key names.

Otherwise new bytes would be stored under the old bytes' key, and served whenever those come back.
"""

from collections.abc import Iterable
from pathlib import Path

from stagetune.training.base.filesystems import is_url
from stagetune.training.base.hashing import file_stamps
from stagetune.training.sources.resolver import changed_files, changed_since_start
from stagetune.training.sources.source import Source


class Watch:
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
        names = [file.name for file in changed_files(self._files)]
        if strictly:
            stamps = file_stamps(self._names)
            names += [name for path, name in self._names.items() if stamps.get(path) != self._stamps.get(path)]
        if names:
            raise changed_since_start(names[0])
