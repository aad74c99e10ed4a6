"""Compressed files and archives, recognised by their first bytes, since names lie."""

import io
import posixpath
import re
import shutil
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import IO, Any, Protocol

from stagetune.training.base.errors import InputError
from stagetune.training.sources.listing import is_hidden

ALWAYS_UNPACKS = 256 << 20
LARGEST_RATIO = 200
"""A file may unpack to `ALWAYS_UNPACKS` bytes, or to this many times its size if that is more."""

COMPRESSED = (".gz", ".gzip", ".bz2", ".xz", ".zst")
ARCHIVES = (".zip", ".tar", ".tgz")
_COMPRESSED_START = re.compile(  # the groups have fsspec's names for the codecs
    rb"(?P<gzip>\x1f\x8b)|(?P<bz2>BZh.(?:1AY&SY|\x17rE8P\x90))|(?P<xz>\xfd7zXZ\x00)|(?P<zstd>\x28\xb5\x2f\xfd)"
)
_CLUTTER = ("__MACOSX", "Thumbs.db")
_UNPACK = "unpack it, and name the file or the folder"
_FETCH_AGAIN = "check that it is complete, or fetch it again"
_UTF8_NAMES = 0x800


class Readable(Protocol):
    """A `SourceFile`, or a `Member` of an archive."""

    @property
    def name(self) -> str: ...

    @property
    def size(self) -> int: ...

    def open(self) -> AbstractContextManager[IO[bytes]]: ...


@dataclass(frozen=True)
class Member:
    name: str
    size: int
    open: Callable[[], AbstractContextManager[IO[bytes]]]


def in_memory(name: str, content: bytes) -> Member:
    """Bytes that are already here, such as standard input, as a file."""
    return Member(name, len(content), partial(io.BytesIO, content))


def plain_name(name: str) -> str:
    """The name without the suffixes of its packing: a.csv for a.csv.gz."""
    while name.lower().endswith(COMPRESSED + ARCHIVES):
        name = name.rpartition(".")[0]
    return name


def first_bytes(stream: IO[bytes], count: int = 512) -> bytes:
    head = stream.read(count)
    stream.seek(0)
    return head


@contextmanager
def open_bytes(file: Readable) -> Iterator[IO[bytes]]:
    """The content of a file that may be compressed, or alone in an archive. It can seek, slowly if packed."""
    with unpacked(file) as inside:
        if not isinstance(inside, list):
            yield inside
        elif len(inside) == 1:
            with _decompressed(inside[0]) as stream:
                yield stream
        else:
            cause = f"the archive holds {len(inside)} files, where one was expected"
            raise InputError(cause, place=file.name, fix=_UNPACK)


@contextmanager
def unpacked(file: Readable) -> Iterator[IO[bytes] | list[Member]]:
    """The files in a zip or tar archive, named ARCHIVE/PATH, or the content of any other file."""
    with _decompressed(file) as stream:
        head = first_bytes(stream)
        is_zip = head.startswith((b"PK\x03\x04", b"PK\x05\x06"))
        if not is_zip and head[257:263] not in (b"ustar\x00", b"ustar "):
            yield stream
            return
        with random_access(stream) as archive:
            with damage_named(file.name):
                inside = _zip_members(file, archive) if is_zip else _tar_members(file, archive)
            archive.seek(0)
            yield archive if inside is None else inside


def random_access(stream: IO[bytes]) -> AbstractContextManager[IO[bytes]]:
    """A stream from `open_bytes` in which seeking is cheap."""
    return _on_disk(stream) if isinstance(getattr(stream, "raw", None), _Guarded) else nullcontext(stream)


def _on_disk(stream: IO[bytes], head: bytes = b"") -> IO[bytes]:
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    copy.write(head)
    shutil.copyfileobj(stream, copy, 1 << 20)
    copy.seek(0)
    return copy


@contextmanager
def _decompressed(file: Readable) -> Iterator[IO[bytes]]:
    with ExitStack() as stack:
        with damage_named(file.name):
            stream = stack.enter_context(file.open())
            head = stream.read(16)
            try:
                stream.seek(0)
            except ValueError:  # a pipe, or a web server's stream
                stream = stack.enter_context(_on_disk(stream, head))
        if start := _COMPRESSED_START.match(head):
            from fsspec.compression import compr

            stream = io.BufferedReader(_Guarded(file, compr[start.lastgroup](stream, mode="rb")))
        yield stream


@contextmanager
def damage_named(place: str, cause: str = "cannot be read", fix: str = _FETCH_AGAIN) -> Iterator[None]:
    """Around a library that decodes a file: every codec, archive and format has errors of its own."""
    try:
        yield
    except Exception as error:
        if isinstance(error, InputError) or type(error) is MemoryError:  # Arrow's kind may be from a damaged size
            raise
        detail = getattr(error, "strerror", None) or str(error).strip()
        raise InputError(f"{cause}: {detail}", place=place, fix=fix) from None


def _check_unpacked_size(file: Readable, size: int) -> None:
    if size > max(ALWAYS_UNPACKS, LARGEST_RATIO * file.size):
        raise InputError(
            f"it unpacks to over {ALWAYS_UNPACKS >> 20} MB and over {LARGEST_RATIO} times its size",
            place=file.name,
            fix="if it really is data, unpack it yourself and use the unpacked file",
        )


class _Guarded(io.RawIOBase):
    """Turns damage into an error that names the file, and stops a small file from unpacking without end."""

    def __init__(self, file: Readable, stream: Any) -> None:
        self._file = file
        self._stream = stream

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        with damage_named(self._file.name):
            return int(self._stream.seek(offset, whence))

    def readinto(self, buffer: Any) -> int:
        with damage_named(self._file.name):
            count: int = self._stream.readinto(buffer)
        _check_unpacked_size(self._file, self._stream.tell())
        return count


def _members(file: Readable, entries: Iterable[tuple[str, int, Any]], extract: Callable[[Any], Any]) -> list[Member]:
    """From each file's path, size, and what `extract` opens it by. Leaves out what operating systems add."""

    def open_entry(entry: Any) -> IO[bytes]:
        return io.BufferedReader(_Guarded(file, extract(entry)))

    return [
        Member(f"{file.name}/{posixpath.normpath(path)}", size, partial(open_entry, entry))
        for path, size, entry in entries
        if not any(is_hidden(part) or part in _CLUTTER for part in posixpath.normpath(path).split("/"))
    ]


def _tar_members(file: Readable, stream: IO[bytes]) -> list[Member]:
    archive = tarfile.TarFile(fileobj=stream)
    return _members(file, ((each.name, each.size, each) for each in archive if each.isfile()), archive.extractfile)


def _zip_members(file: Readable, stream: IO[bytes]) -> list[Member] | None:
    archive = zipfile.ZipFile(stream)
    entries = [entry for entry in archive.infolist() if not entry.is_dir()]
    _check_unpacked_size(file, sum(entry.file_size for entry in entries))
    if "[Content_Types].xml" in archive.namelist():  # an Office document is one file to its user
        return None

    def extract(entry: zipfile.ZipInfo) -> IO[bytes]:
        try:
            return archive.open(entry)
        except RuntimeError as error:  # also for a method of compression that Python lacks
            cause = "the archive needs a password" if entry.flag_bits & 1 else str(error)
            raise InputError(cause, place=file.name, fix=_UNPACK) from None

    return _members(file, ((_zip_name(entry), entry.file_size, entry) for entry in entries), extract)


def _zip_name(entry: zipfile.ZipInfo) -> str:
    """Windows and macOS write names in their own encodings without saying so."""
    name = entry.filename
    for encoding in () if entry.flag_bits & _UTF8_NAMES else ("utf-8", "gb2312"):
        try:
            name = name.encode("cp437").decode(encoding)
            break
        except UnicodeError:
            continue
    return name.replace("\\", "/")
