"""The store's small JSON files. Each carries a checksum, so that damage which leaves valid JSON is still seen."""

import json
from collections.abc import Callable
from datetime import UTC, datetime
from typing import TypeVar

from pydantic import BaseModel

from stagetune.training.base.errors import StagetuneError
from stagetune.training.base.hashing import digest_json
from stagetune.training.store.migration import Fields
from stagetune.training.store.storage import Storage

Record = TypeVar("Record", bound=BaseModel)


class DamagedError(StagetuneError):
    """Stored bytes are missing, or are not the ones that were written."""


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def encode(record: BaseModel) -> bytes:
    fields = json.loads(record.model_dump_json())
    return json.dumps({**fields, "checksum": digest_json(fields)}, indent=1).encode()


def read_record(storage: Storage, path: str, kind: type[Record], upgrade: Callable[[Fields], Fields] = dict) -> Record:
    """Raises FileNotFoundError or DamagedError. `upgrade` is from `migration`."""
    try:
        fields = json.loads(storage.read(path))
        if fields.pop("checksum") == digest_json(fields):
            return kind.model_validate(upgrade(fields))
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    raise DamagedError("the record is damaged", place=storage.address(path), fix="restore the file from a backup")


def try_record(
    storage: Storage, path: str, kind: type[Record], upgrade: Callable[[Fields], Fields] = dict
) -> Record | None:
    """None when it is missing or damaged."""
    try:
        return read_record(storage, path, kind, upgrade)
    except (FileNotFoundError, DamagedError):
        return None
