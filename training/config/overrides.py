"""KEY=VALUE overrides."""

import copy
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from stagetune.training.base.errors import InputError
from stagetune.training.config.document import parse_yaml
from stagetune.training.config.schema import ALTERNATIVES
from stagetune.training.config.values import TypedText

Overrides = Sequence[str] | Mapping[str, Any] | None
"""KEY=VALUE texts, or values by dotted or nested keys."""

_OVERRIDE = re.compile(r"\s*[\w.]+\s*=")


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    """By dotted key."""
    if isinstance(overrides, Mapping):
        return _dotted(overrides)
    parsed: dict[str, Any] = {}
    texts = [overrides] if isinstance(overrides, str) else overrides or ()
    for text in (line for given in texts for line in lines_of(given)):
        key, equals, value = (part.strip() for part in text.partition("="))
        if not equals or not key:
            place = "notify" if text.startswith("notify") else text  # an address for alerts holds its secret
            raise InputError("this is not an override", place=place, fix="write KEY=VALUE, as in seed=1")
        parsed |= _dotted({key: _value(value, key)})
    return parsed


def lines_of(text: str) -> list[str]:
    """A form's box may hold one override a line, or nothing. Any other text of several lines is one value."""
    lines = [line for line in text.splitlines() if line.strip()]
    return lines if all(_OVERRIDE.match(line) and line.count('"') % 2 == 0 for line in lines) else [text]


def apply_overrides(document: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    result = copy.deepcopy(dict(document))
    for dotted, value in overrides.items():
        *path, key = dotted.split(".")
        section = result
        for name in path:
            # A copy, since a YAML alias may share one mapping between two sections.
            section[name] = dict(section[name]) if isinstance(section.get(name), dict) else {}
            section = section[name]
        section[key] = _typed(value)
        if value is not None and key in ALTERNATIVES and ".".join([*path, ALTERNATIVES[key]]) not in overrides:
            section.pop(ALTERNATIVES[key], None)
    return result


def _value(text: str, key: str) -> Any:
    """Lists, mappings, quoted text and single words are YAML. Anything else is text: a cron line, a glob, a path."""
    is_plain_word = text.replace(".", "").replace("-", "").replace("+", "").replace("_", "").isalnum()
    return parse_yaml(text, key) if is_plain_word or text[:1] in "[{'\"" else text


def _dotted(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= _dotted(value, f"{prefix}{key}.") if isinstance(value, Mapping) and value else {f"{prefix}{key}": value}
    return flat


def _typed(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_typed(item) for item in value]
    return TypedText(os.fspath(value)) if isinstance(value, str | os.PathLike) else value
