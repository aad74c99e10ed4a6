"""Content digests."""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path


def digest_file(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def file_stamps(paths: Iterable[Path]) -> dict[Path, tuple[int, ...]]:
    """Far cheaper than digests, for seeing whether files were written to meanwhile. A missing file has none."""
    stamps: dict[Path, tuple[int, ...]] = {}
    for path in paths:
        with suppress(OSError):
            status = path.stat()
            stamps[path] = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return stamps


def digest_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
