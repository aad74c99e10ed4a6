"""Moments of bars. One without a zone is on each symbol's own clock; for symbols in several zones it is in UTC."""

from datetime import UTC, datetime, time, timedelta

FURTHEST_EAST, FURTHEST_WEST = timedelta(hours=14), timedelta(hours=12)
"""How far a clock may be ahead of UTC, and behind it."""


def bare(moment: datetime) -> datetime:
    return moment.replace(tzinfo=None)


def is_before(one: datetime, other: datetime) -> bool:
    """Where only one is in UTC: on whatever clock the other is."""
    if one.tzinfo and not other.tzinfo:
        return bare(one) + FURTHEST_EAST < other
    if other.tzinfo and not one.tzinfo:
        return one < bare(other) - FURTHEST_WEST
    return one < other


def latest(*moments: datetime | None) -> datetime | None:
    """No earlier than any of them, on whatever clocks they are. A whole day stays one, since it has no clock."""
    local, in_utc = (
        max((each for each in moments if each and bool(each.tzinfo) == is_utc), default=None)
        for is_utc in (False, True)
    )
    if not local or not in_utc:
        return local or in_utc
    if local.time() == time.max and is_before(in_utc, local):
        return local
    return max(in_utc, (local + FURTHEST_WEST).replace(tzinfo=UTC))
