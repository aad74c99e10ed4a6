"""Writing local files and opening fsspec URLs, in the ways that are safe beside other readers and writers."""

import os
import shutil
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any

from stagetune.training.base.errors import InputError

_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}


@contextmanager
def replacing(target: Path, commit: Callable[[Path, Path], object] = os.replace) -> Iterator[Path]:
    """Yields a free path at which to make a file or a folder. It takes the target's name if the block succeeds."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")  # hidden, so never taken for data
    try:
        yield partial
        if partial.is_file():
            sync(partial)
        commit(partial, target)
    finally:
        remove(partial)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def is_url(location: str) -> bool:
    return "://" in location


def filesystem(url: str) -> tuple[Any, str]:
    """The file system for a URL, and the path within it."""
    import fsspec

    protocol = url.partition("://")[0]
    try:
        remote, path = fsspec.core.url_to_fs(url)
    except ImportError as error:
        fix = f"install the {extra} extra: pip install '.[{extra}]'" if (extra := _EXTRAS.get(protocol)) else str(error)
        raise InputError(f"{protocol}:// needs a package that is not installed", place=url, fix=fix) from None
    except ValueError as error:
        raise InputError(str(error), place=url, fix="use a path or an fsspec URL") from None
    _stop_caching_listings(remote)
    return remote, path


def _stop_caching_listings(remote: Any) -> None:
    """They would hide what other machines write. Not by its option, which SFTP would hand to the SSH client."""
    remote.dircache.use_listings_cache = False
    remote.dircache.clear()
    if wrapped := getattr(remote, "fs", None):  # as in simplecache::gs://
        _stop_caching_listings(wrapped)


def http_status(error: BaseException) -> int | None:
    """What the server answered, which each back end keeps in a place of its own."""
    if isinstance(response := getattr(error.__cause__, "response", None), dict):  # s3fs
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
    elif str(error).startswith("Forbidden: "):  # gcsfs
        status = HTTPStatus.FORBIDDEN
    else:
        status = getattr(error, "status", None) or getattr(error, "status_code", None) or getattr(error, "code", None)
    return status if isinstance(status, int) else None


def is_denial(error: BaseException) -> bool:
    refused = http_status(error) in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
    return refused or isinstance(error, PermissionError) or "Credentials" in type(error).__name__
