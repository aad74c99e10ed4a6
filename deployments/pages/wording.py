"""Times in words. The store keeps them as ISO text, or as seconds since 1970."""

from datetime import UTC, datetime

_UNITS = {"year": 365 * 86400, "month": 30 * 86400, "day": 86400, "hour": 3600, "minute": 60}


def _time(stored: str | float) -> datetime:
    return datetime.fromisoformat(stored) if isinstance(stored, str) else datetime.fromtimestamp(stored, UTC)


def moment(stored: str | float) -> str:
    return f"{_time(stored):%Y-%m-%d %H:%M} UTC"


def ago(stored: str | float) -> str:
    seconds = (datetime.now(UTC) - _time(stored)).total_seconds()
    return next(
        (f"{seconds // size:.0f} {unit}s ago" for unit, size in _UNITS.items() if seconds >= 2 * size), "just now"
    )
