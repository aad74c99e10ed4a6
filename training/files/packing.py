"""Compressed files and archives, recognised by their first bytes, since names lie."""

import bz2
import gzip
import io
import lzma
import posixpath
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO, Any, Protocol

from stagetune.training.pipeline.errors import InputError
from stagetune.training.pipeline.redaction import redact

ALWAYS_UNPACKS = 256 << 20
LARGEST_RATIO = 200
"""A file may unpack to `ALWAYS_UNPACKS` bytes, or to this many times its size if that is more."""

COMPRESSED = (".gz", ".gzip", ".bz2", ".xz", ".zst")
ARCHIVES = (".zip", ".tar", ".tgz")
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, tarfile.TarError)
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
    opener: Callable[[], AbstractContextManager[IO[bytes]]]

    def open(self) -> AbstractContextManager[IO[bytes]]:
        return self.opener()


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


def check_unpacked_size(file: Readable, size: int) -> None:
    if size > max(ALWAYS_UNPACKS, LARGEST_RATIO * file.size):
        raise InputError(
            f"it unpacks to over {ALWAYS_UNPACKS >> 20} MB and over {LARGEST_RATIO} times its size",
            place=file.name,
            fix="if it really is data, unpack it yourself and use the unpacked file",
        )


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
            raise InputError(
                f"the archive holds {len(inside)} files, where one was expected",
                place=file.name,
                fix="unpack it, and name the file or the folder",
            )


@contextmanager
def unpacked(file: Readable) -> Iterator[IO[bytes] | list[Member]]:
    """The files in a zip or tar archive, named ARCHIVE/PATH, or the content of any other file."""
    with ExitStack() as stack:
        stream = stack.enter_context(_decompressed(file))
        head = first_bytes(stream)
        is_zip, inside = head.startswith((b"PK\x03\x04", b"PK\x05\x06")), None
        if is_zip or head[257:263] in (b"ustar\x00", b"ustar "):
            stream = stack.enter_context(random_access(stream))
            inside = _listing(file, stream, is_zip)
        yield stream if inside is None else inside


@contextmanager
def members(file: Readable) -> Iterator[list[Member] | None]:
    """The files in an archive, or None for any other file."""
    with unpacked(file) as inside:
        yield inside if isinstance(inside, list) else None


def _unreadable(file: Readable, error: Exception) -> InputError:
    cause = redact(str(getattr(error, "strerror", None) or error))
    return InputError(f"cannot be read: {cause}", place=file.name, fix="check that it is complete, or fetch it again")


class _Guarded(io.RawIOBase):
    """Turns damage into an error that names the file, and stops a small file from unpacking without end."""

    def __init__(self, file: Readable, opener: Callable[[], Any]) -> None:
        self._file = file
        self._opener = opener
        self._stream = opener()
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = self._take(len(buffer))
        buffer[: len(data)] = data
        return len(data)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        while whence == io.SEEK_END and self._take(1 << 20):
            pass
        target = offset if whence == io.SEEK_SET else self._position + offset
        if target < self._position:
            self._stream, self._position = self._opener(), 0
        while self._position < target and self._take(min(target - self._position, 1 << 20)):
            pass
        return self._position

    def _take(self, count: int) -> bytes:
        try:
            data: bytes = self._stream.read(count)
        except _DAMAGE as error:
            raise _unreadable(self._file, error) from None
        self._position += len(data)
        check_unpacked_size(self._file, self._position)
        return data


def _guarded(file: Readable, opener: Callable[[], Any]) -> IO[bytes]:
    return io.BufferedReader(_Guarded(file, opener))


class _Borrowed(io.RawIOBase):
    """A stream that Arrow may close without closing the file under it."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        return self._stream.read(size)


def _open_zstandard(stream: IO[bytes]) -> Any:
    import pyarrow as pa

    return pa.CompressedInputStream(pa.PythonFile(_Borrowed(stream), mode="r"), "zstd")


def _codec(head: bytes) -> Callable[[IO[bytes]], Any] | None:
    if head.startswith(b"\x1f\x8b"):
        return gzip.open
    if head.startswith(b"BZh") and head[4:10] in (b"1AY&SY", b"\x17rE8P\x90"):
        return bz2.open
    if head.startswith(b"\xfd7zXZ\x00"):
        return lzma.open
    return _open_zstandard if head.startswith(b"\x28\xb5\x2f\xfd") else None


@contextmanager
def _decompressed(file: Readable) -> Iterator[IO[bytes]]:
    with ExitStack() as stack:
        try:
            stream = stack.enter_context(file.open())
            head = stream.read(16)
            try:
                stream.seek(0)
            except ValueError:  # a pipe, or a web server's stream
                stream = stack.enter_context(on_disk(stream, head))
        except _DAMAGE as error:
            raise _unreadable(file, error) from None
        if (codec := _codec(head)) is None:
            yield stream
            return

        def from_the_start() -> Any:
            stream.seek(0)
            return codec(stream)

        yield _guarded(file, from_the_start)


def on_disk(stream: IO[bytes], head: bytes = b"") -> IO[bytes]:
    """A temporary copy of the rest of a stream, for readers that jump about."""
    copy = tempfile.TemporaryFile()  # noqa: SIM115
    copy.write(head)
    shutil.copyfileobj(stream, copy, 1 << 20)
    copy.seek(0)
    return copy


@contextmanager
def random_access(stream: IO[bytes]) -> Iterator[IO[bytes]]:
    """A stream from `open_bytes` in which seeking is cheap."""
    if isinstance(getattr(stream, "raw", None), _Guarded):
        with on_disk(stream) as copy:
            yield copy
    else:
        yield stream


def _is_clutter(path: str) -> bool:
    parts = posixpath.normpath(path).split("/")
    return any(part.startswith((".", "~$")) or part in ("__MACOSX", "Thumbs.db") for part in parts)


def _listing(file: Readable, stream: IO[bytes], is_zip: bool) -> list[Member] | None:
    try:
        found = _zip_listing(file, stream) if is_zip else _tar_listing(file, stream)
    except _DAMAGE as error:
        raise _unreadable(file, error) from None
    if found is None:
        stream.seek(0)
        return None
    return [
        Member(f"{file.name}/{posixpath.normpath(path)}", size, opener)
        for path, size, opener in found
        if not _is_clutter(path)
    ]


_Entry = tuple[str, int, Callable[[], IO[bytes]]]


def _zip_listing(file: Readable, stream: IO[bytes]) -> list[_Entry] | None:
    archive = zipfile.ZipFile(stream)
    check_unpacked_size(file, sum(entry.file_size for entry in archive.infolist()))
    if "[Content_Types].xml" in archive.namelist():  # an Office document is one file to its user
        return None

    def open_entry(entry: zipfile.ZipInfo) -> IO[bytes]:
        try:
            return archive.open(entry)
        except (RuntimeError, NotImplementedError) as error:
            cause = "the archive needs a password" if entry.flag_bits & 1 else str(error)
            raise InputError(cause, place=file.name, fix="unpack it, and name the file or the folder") from None

    return [
        (_zip_name(entry), entry.file_size, partial(_guarded, file, partial(open_entry, entry)))
        for entry in archive.infolist()
        if not entry.is_dir()
    ]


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


def _tar_listing(file: Readable, stream: IO[bytes]) -> list[_Entry]:
    archive = tarfile.TarFile(fileobj=stream)

    def open_entry(entry: tarfile.TarInfo) -> IO[bytes]:
        return _guarded(file, partial(archive.extractfile, entry))

    return [(entry.name, entry.size, partial(open_entry, entry)) for entry in archive if entry.isfile()]
