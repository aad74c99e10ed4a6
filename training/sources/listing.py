"""Turns a file, folder, glob or URL into the files it names."""

import glob
import os
import posixpath
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from stagetune.training.base.errors import InputError
from stagetune.training.base.filesystems import filesystem, is_url
from stagetune.training.sources.source import SourceFile

_CLUTTER = ("__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini")
_DOTTED_SYMBOL = re.compile(  # an index, such as .DJI or .SPX_daily.csv
    r"\.[A-Z][A-Z0-9]+(([-_ ][^.]*)?(\.(?i:csv|tsv|txt|json|xlsx|parquet|feather|zip|gz|bz2|xz|zst))+)?"
)
_COPY_NUMBER = re.compile(r" ?\((\d{1,3})\)(?=(?:\.\w+)+$)")
_CLOCK_TICK = 2.0  # seconds; a file written this recently could change again without its times moving


def list_files(location: str) -> list[SourceFile]:
    """Sorted by name. Folders are searched to any depth; hidden files and editors' leftovers are passed over."""
    fix = "check the path; a relative one starts at the config file, or in an override at the working folder"
    try:
        files = sorted(_remote(location) if is_url(location) else _local(location), key=_name_and_copy)
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError("there is no such file", place=str(error.filename or location), fix=fix) from None
    except Exception as error:  # every fsspec back end has errors of its own
        cause = f"cannot be listed: {error}"
        raise InputError(cause, place=location, fix="check the address and your access to it") from error
    if not files:
        raise InputError("no files found", place=location, fix=fix)
    return files


def has_changed(file: SourceFile) -> bool:
    """Since it was resolved. Reads it again only if its stamp cannot vouch for it."""
    if file.stamp and list_files(file.url)[0].stamp == file.stamp:
        return False
    return file.read_digest() != file.digest


def would_list(location: str, file: Path) -> bool:
    """Whether a local file, folder or glob will name this file once it is written, if only through a link."""
    path, target = Path(location).expanduser().absolute(), Path(os.path.realpath(file))
    root = next(place for place in (path, *path.parents) if os.path.lexists(place))
    pending, visited = [(root, path.relative_to(root).parts)], set()
    while pending:
        place, patterns = pending.pop()
        if ((real := Path(os.path.realpath(place))), patterns) in visited:
            continue
        visited.add((real, patterns))
        if real == target and not patterns:
            return True
        pattern, rest = patterns[0] if patterns else "*", patterns[1:]  # all that is below a match is listed
        if pattern == "**":
            pending.append((real, rest))
            rest = patterns
        for name in _ways_towards(target, real):
            if name == pattern or (fnmatchcase(name, pattern) and not _is_clutter(name)):
                pending.append((real / name, rest))
    return False


def _ways_towards(target: Path, folder: Path) -> set[str]:
    """The folder's entries that may lead to it, with the one that writing it will make."""
    names = set(target.relative_to(folder).parts[:1]) if target.is_relative_to(folder) else set()
    with suppress(OSError), os.scandir(folder) as entries:
        names |= {entry.name for entry in entries if entry.is_symlink() or entry.is_dir()}
    return names


def _name_and_copy(file: SourceFile) -> tuple[str, int]:
    """A browser saves a newer download as "AAPL (1).csv", which belongs after "AAPL.csv"."""
    copy = _COPY_NUMBER.search(file.name)
    return _COPY_NUMBER.sub("", file.name), int(copy[1]) if copy else -1


def is_hidden(part: str) -> bool:
    return part.startswith((".", "~$")) and not _DOTTED_SYMBOL.fullmatch(part)


def _is_clutter(name: str) -> bool:
    return any(is_hidden(part) or part.endswith("~") or part in _CLUTTER for part in name.split("/"))


def _fixed_part(pattern: str) -> str:
    """The folder above a glob's first wildcard."""
    while glob.has_magic(pattern):
        pattern = posixpath.dirname(pattern)
    return pattern


def _local(location: str) -> Iterator[SourceFile]:
    path = Path(location).expanduser().absolute()
    if path.is_file():
        yield _local_file(path, path.name)
        return
    if path.is_dir():
        root, matches = path, [path]
    else:
        root = next(parent for parent in path.parents if parent.is_dir())  # its own name may hold brackets
        matches = list(root.glob(str(path.relative_to(root))))
    for file in dict.fromkeys(file for match in matches for file in (_walk(match) if match.is_dir() else [match])):
        if not _is_clutter(name := file.relative_to(root).as_posix()):
            yield _local_file(file, name)


def _walk(root: Path) -> Iterator[Path]:
    def fail(error: OSError) -> None:
        raise error

    visited = set()
    for folder, folders, names in os.walk(root, followlinks=True, onerror=fail):
        if (real := os.path.realpath(folder)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not _is_clutter(name))
        yield from (Path(folder, name) for name in names)


def _local_file(path: Path, name: str) -> SourceFile:
    status = path.stat()
    settled = time.time() - status.st_ctime > _CLOCK_TICK
    stamp = f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}" if settled else ""
    return SourceFile(str(path), name, status.st_size, stamp)


def _remote(url: str) -> Iterator[SourceFile]:
    remote, path = filesystem(url)
    is_web = url.startswith(("http://", "https://"))
    if glob.has_magic(path) and not (is_web and "?" in path):
        root, found = _fixed_part(path), remote.glob(path, detail=True)
    elif (details := remote.info(path))["type"] == "file":
        yield _remote_file(url, posixpath.basename(path.partition("?")[0] if is_web else path), details)
        return
    else:
        root, found = path, remote.find(path, detail=True)
    inner, separator, outer = url.partition("::")  # a chained URL, such as zip://*.csv::s3://bucket/all.zip
    root = root.rstrip("/")
    head = inner[: inner.rindex(root)] if root and root in inner else inner.partition("://")[0] + "://"
    for match, details in found.items():
        name = match.removeprefix(root).lstrip("/")
        if details["type"] == "file" and not match.endswith("/") and not _is_clutter(name):
            yield _remote_file(f"{head}{match}{separator}{outer}", name, details)


def _remote_file(url: str, name: str, details: dict[str, Any]) -> SourceFile:
    version = details.get("ETag") or details.get("etag")
    size = int(details.get("size") or 0)
    return SourceFile(url, name, size, f"{size}:{version}" if version else "")
