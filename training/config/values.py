"""Value types for config keys: locations, durations, sizes and time zones."""

import os
import re
from pathlib import Path
from typing import Annotated
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import BeforeValidator, ValidationInfo

from stagetune.training.base.filesystems import is_url
from stagetune.training.sources.source import SCRATCH

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_BYTE_POWERS = {"": 0, "k": 1, "m": 2, "g": 3, "t": 4}


class TypedText(str):
    """Text from an override. As a relative path it starts at the working folder, not at the config file."""


def _absolute(value: str, info: ValidationInfo) -> str:
    folder = Path.cwd() if isinstance(value, TypedText) or not info.context else info.context["folder"]
    return os.path.normpath(folder / Path(value).expanduser())


def _locate(value: object, info: ValidationInfo) -> object:
    if isinstance(value, int) and not isinstance(value, bool):  # a folder named 2024
        value = str(value)
    if not isinstance(value, str):
        return value
    if not value.strip():
        raise ValueError("the path is empty")
    return str(value) if is_url(value) else _absolute(value, info)


def locate_model(value: object, info: ValidationInfo) -> object:
    if not isinstance(value, str) or value.startswith(SCRATCH):
        return value
    folder = _absolute(value, info)
    could_be_hub_id = re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?(@[\w./-]+)?", value)
    return str(value) if could_be_hub_id and not Path(folder).is_dir() else folder


def seconds(duration: str) -> float:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([smhd])", duration.strip().lower())
    if not match or float(match[1]) == 0:
        raise ValueError("write a time such as 30s, 5m or 2h")
    return float(match[1]) * _SECONDS[match[2]]


def size_in_bytes(size: str) -> int:
    match = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([kmgt]?)(?:i?b)?", size.strip().lower())
    if not match or float(match[1]) == 0:
        raise ValueError("write a size such as 512MB or 8GB")
    return int(float(match[1]) * 1024 ** _BYTE_POWERS[match[2]])


def known_timezone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (ZoneInfoNotFoundError, ValueError, OSError):
        raise ValueError("use a time zone name such as UTC or Asia/Shanghai") from None


Location = Annotated[str, BeforeValidator(_locate)]
"""A file, folder, glob or fsspec URL. Absolute once validated."""

ModelLocation = Annotated[str, BeforeValidator(locate_model)]
"""A Hub id (with an optional @revision), an absolute folder once validated, or scratch:PRESET."""
