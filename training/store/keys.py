"""A stage's key, what goes into it, and the difference between two keys in words."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

from pydantic import BaseModel

from stagetune.training.base.hashing import digest_json

_MOST_CHANGES = 3


class Input(BaseModel):
    digest: str
    label: str = ""
    """Empty for an earlier stage's output."""

    parts: dict[str, str] = {}


class CacheKey(BaseModel):
    """All that a stage's output depends on. Its digest is the "key" that the store files it under."""

    kind: str
    version: int
    settings: dict[str, Any]
    inputs: dict[str, Input]

    @cached_property
    def digest(self) -> str:
        digests = {role: given.digest for role, given in self.inputs.items()}
        return digest_json([self.kind, self.version, self.settings, digests])[:24]


def describe_change(old: CacheKey, new: CacheKey) -> tuple[str, list[str]]:
    """A line, and every change if that line had to leave some out."""
    line, changes = "; ".join(_first_few(list(_changes(old, new, _first_few)))), list(_changes(old, new, list))
    return line, [] if line == "; ".join(changes) else changes


def setting_changes(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    keys = [key for key in new | old if old.get(key) != new.get(key)]
    return [f"{key}: {old.get(key, 'unset')} -> {new.get(key, 'unset')}" for key in keys]


def _first_few(items: list[str]) -> list[str]:
    return items if len(items) <= _MOST_CHANGES else [*items[:_MOST_CHANGES], f"and {len(items) - _MOST_CHANGES} more"]


def _changes(old: CacheKey, new: CacheKey, shown: Callable[[list[str]], list[str]]) -> Iterator[str]:
    if old.version != new.version:
        yield f"the stage's code: version {old.version} -> {new.version}"
    yield from setting_changes(old.settings, new.settings)
    for role in new.inputs | old.inputs:
        before, after = old.inputs.get(role), new.inputs.get(role)
        if before is None or after is None:
            yield f"{role} is {'a new input' if before is None else 'no longer an input'}"
        elif before.digest == after.digest:
            continue
        elif before.parts and after.parts:
            yield f"{role}: {', '.join(shown(_file_changes(before.parts, after.parts)) or ['reordered or cut'])}"
        elif before.label != after.label:
            yield f"{role}: {before.label} -> {after.label}"
        else:
            yield f"{role} changed"


def _file_changes(old: dict[str, str], new: dict[str, str]) -> list[str]:
    def what(name: str) -> str:
        return "added" if name not in old else "removed" if name not in new else "changed"

    return [f"{name} {what(name)}" for name in new | old if old.get(name) != new.get(name)]
