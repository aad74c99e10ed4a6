"""The kinds of input that come from outside the run."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from io import BufferedIOBase
from pathlib import Path
from typing import IO, cast

from stagetune.training.base.filesystems import filesystem, is_url

SCRATCH = "scratch:"


@dataclass(frozen=True)
class SourceFile:
    url: str
    """An absolute local path or an fsspec URL. It may hold a secret: show `name` instead."""

    name: str
    """The path below the folder that the user named, with forward slashes."""

    size: int

    stamp: str = ""
    """Changes whenever the content may have. Empty when the file system cannot tell."""

    digest: str = ""
    """Of the content. Set in a run; empty in `inspect` and `predict`, which hash nothing."""

    def open(self) -> IO[bytes]:
        if not is_url(self.url):
            return Path(self.url).open("rb")
        remote, path = filesystem(self.url)
        # Not every web server serves ranges, so its files come as one stream, which cannot seek.
        options = {"block_size": 0} if self.url.startswith(("http://", "https://")) else {}
        return cast(IO[bytes], remote.open(path, "rb", **options))

    def read_digest(self) -> str:
        """Of the content as it is now."""
        with self.open() as stream:
            return hashlib.file_digest(cast(BufferedIOBase, stream), "sha256").hexdigest()


@dataclass(frozen=True)
class Source:
    """Exactly one of `files`, `preset` and `folder` is set."""

    digest: str

    label: str
    """For the line that says why a stage reran. Never a path."""

    parts: Mapping[str, str] = field(default_factory=dict)
    """Short digests by file name, so that the same line can say which file changed."""

    files: tuple[SourceFile, ...] | None = None
    preset: str | None = None

    folder: Callable[[], Path] | None = None
    """Brings a model onto this machine, and raises if it is not the one that `digest` names. Stages call it."""
