"""Keeps secrets out of whatever is shown or stored."""

import os
import re
from typing import Any

HIDDEN = "***"
_SECRET_VARIABLE = re.compile(r"SECRET|TOKEN|PASSWORD|API_KEY|ACCESS_KEY|AUTH_STRING", re.IGNORECASE)
_SHORTEST_SECRET = 8  # shorter values are flags and counts, which would match ordinary text
_URL_LOGIN = re.compile(r"(?<=://)[^/\s@]+@|(?<=://)[^/\s@:]+:(?!\d+/)[^\s@]+@")
_URL_QUERY = re.compile(r"(://[^\s?]*\?)[^\s'\"]*=[^\s'\"]*")


def redact(text: str) -> str:
    """Hides URL logins and queries, and the values of environment variables that are named like secrets."""
    for name, value in os.environ.items():
        if len(value) >= _SHORTEST_SECRET and value in text and _SECRET_VARIABLE.search(name):
            text = text.replace(value, HIDDEN)
    if "://" not in text:
        return text
    return _URL_QUERY.sub(rf"\1{HIDDEN}", _URL_LOGIN.sub(f"{HIDDEN}@", text))


def redact_all(value: Any) -> Any:
    """`redact` for every string in a JSON value."""
    if isinstance(value, str):
        return redact(value)
    if isinstance(value, dict):
        return {key: redact_all(item) for key, item in value.items()}
    if isinstance(value, list):
        return [redact_all(item) for item in value]
    return value
