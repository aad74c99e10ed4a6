"""Keeps secrets out of whatever is shown or stored."""

import os
import re
from typing import Any

HIDDEN = "***"
_SECRET_VARIABLE = re.compile(r"SECRET|TOKEN|PASSWORD|API_KEY|ACCESS_KEY|AUTH_STRING", re.IGNORECASE)
_SHORTEST_SECRET = 8  # shorter values are flags and counts, which would match ordinary text
_URL_LOGIN = re.compile(r"(?<=://)[^/\s@]+@|(?<=://)[^/\s@:]+:(?!\d+/)[^\s@]+@")
_URL_QUERY = re.compile(r"(://[^\s?]*\?)[^\s'\"]*=[^\s'\"]*")
_NOTIFY_OVERRIDE = re.compile(r"^(\s*notify\s*=)(?=\s*\[[^]]*://|.*://)(\s*\[[^]]*].*|.*)", re.MULTILINE)
_KNOWN: set[str] = set()


def keep_secret(value: str) -> None:
    """For one that `redact` cannot tell by its form."""
    _KNOWN.add(value)


def redact(text: str) -> str:
    """Hides URL logins and queries, addresses for alerts, and the values of variables that are named like secrets."""
    for value in sorted(_KNOWN, key=len, reverse=True):
        text = text.replace(value, HIDDEN)
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST_SECRET and value in text and _SECRET_VARIABLE.search(name):
            text = text.replace(value, HIDDEN)
    if "://" not in text:
        return text
    text = _NOTIFY_OVERRIDE.sub(rf"\1{HIDDEN}", text)
    return _URL_QUERY.sub(rf"\1{HIDDEN}", _URL_LOGIN.sub(f"{HIDDEN}@", text))


def redact_all(value: Any) -> Any:
    """`redact` for every string in a JSON value."""
    if isinstance(value, str):
        return redact(value)
    if isinstance(value, dict):
        return {
            key: HIDDEN if key == "notify" and "://" in str(item) else redact_all(item) for key, item in value.items()
        }
    if isinstance(value, list):
        return [redact_all(item) for item in value]
    return value
