"""Reads YAML the way people mean it: 1e-5 is a number, and 000001, no, 12:30 and dates stay text."""

import re
from pathlib import Path
from typing import Any

import yaml

from stagetune.training.pipeline.errors import InputError

_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(?:0|[1-9][0-9_]*)",
    "float": r"[-+]?(?:(?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+)",
    "merge": r"<<",
}


class _Loader(yaml.SafeLoader):
    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        lines: dict[str, int] = {}
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in lines:
                    problem = f"the key {key.value!r} is repeated (first on line {lines[key.value]})"
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                lines[key.value] = key.start_mark.line + 1
        return super().construct_mapping(node, deep)


for _tag, _pattern in _SCALARS.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(rf"^(?:{_pattern})$"), None)  # type: ignore[no-untyped-call]


def parse_yaml(text: str, place: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        fix = "correct the YAML there: indent with spaces, keep one of each key, quote text that holds : or #"
        raise InputError(str(error.problem), place=place + line, fix=fix) from None
    except yaml.YAMLError as error:
        raise InputError(f"this is not YAML text ({error})", place=place, fix="name the config file") from None


def read_document(file: Path) -> tuple[dict[str, Any], str]:
    """A config file's settings, and its text."""
    try:
        text = file.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        fix = "name a YAML config; `stagetune init DATA` writes one"
        raise InputError(f"cannot be read: {getattr(error, 'strerror', error)}", place=str(file), fix=fix) from None
    document = parse_yaml(text, str(file)) or {}
    if not isinstance(document, dict):
        fix = "a config is a YAML file of `key: value` lines; `stagetune init DATA` writes one"
        raise InputError("this is not a config", place=str(file), fix=fix)
    return document, text


def line_of(text: str, keys: list[str]) -> int | None:
    """The line of a nested key, or of the nearest section above it that is in the text."""
    node, line = yaml.compose(text, _Loader), None
    for key in keys:
        pairs = node.value if isinstance(node, yaml.MappingNode) else []
        found = next((pair for pair in pairs if pair[0].value == key), None)
        if found is None:
            break
        node, line = found[1], found[0].start_mark.line + 1
    return line
