"""Reads YAML the way people mean it: 1e-5 is a number, and 000001, no, 12:30 and dates stay text."""

import io
import re
from pathlib import Path
from typing import Any

import yaml

from stagetune.training.base.errors import InputError
from stagetune.training.files.text import utf8_blocks

LARGEST_FILE, MOST_VALUES, DEEPEST = 256 << 10, 20_000, 32
_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(?:0|[1-9][0-9_]*)",
    "float": r"[-+]?(?:(?:\d+\.\d*|\.\d+)(?:[eE][-+]?\d+)?|\d+[eE][-+]?\d+)",
    "merge": r"<<",
}


class _Loader(yaml.composer.Composer, yaml.CSafeLoader):
    """libyaml's parser, since PyYAML's own refuses the tabs that YAML allows, and a composer that can be limited."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012

    def __init__(self, text: str) -> None:
        yaml.CSafeLoader.__init__(self, text)
        yaml.composer.Composer.__init__(self)
        self._depth = 0
        self._sizes: dict[int, int] = {}  # by node: how many values it stands for once its aliases are expanded

    def compose_node(self, parent: Any, index: Any) -> Any:
        event: Any = self.peek_event()
        mark, is_alias = event.start_mark, isinstance(event, yaml.AliasEvent)
        self._depth += 1
        if self._depth > DEEPEST:
            raise _Refused(problem=f"it is nested more than {DEEPEST} deep", problem_mark=mark)
        node = super().compose_node(parent, index)
        self._depth -= 1
        if is_alias and id(node) not in self._sizes:
            raise _Refused(problem="an alias refers to the section that holds it", problem_mark=mark)
        if not is_alias:
            self._sizes[id(node)] = 1 + sum(self._sizes[id(child)] for child in _children(node))
            if max(self._sizes[id(node)], len(self._sizes)) > MOST_VALUES:
                raise _Refused(problem=f"it has over {MOST_VALUES:,} values, counting aliases", problem_mark=mark)
            _check_keys(node)
        return node


class _Refused(yaml.MarkedYAMLError):
    """Valid YAML, beyond the limits."""


def _children(node: Any) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [child for pair in node.value for child in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []


def _check_keys(node: Any) -> None:
    lines: dict[str, int] = {}
    for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
        if isinstance(key, yaml.ScalarNode):
            if not key.style and key.value[:1].isspace():  # as copying from a web page leaves
                raise yaml.MarkedYAMLError(problem="the indent is not of plain spaces", problem_mark=key.start_mark)
            if key.value in lines:
                problem = f"the key {key.value!r} is repeated (first on line {lines[key.value]})"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            lines[key.value] = key.start_mark.line + 1


for _tag, _pattern in _SCALARS.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(rf"^(?:{_pattern})$"), None)


def parse_yaml(text: str, place: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(str(error.problem), place=place + line, fix=_fix(error)) from None
    except yaml.reader.ReaderError as error:
        line = f", line {text.encode().count(10, 0, error.position) + 1}"
        raise InputError("there is a control character in the text", place=place + line, fix="remove it") from None
    except (ValueError, LookupError, AttributeError) as error:  # what PyYAML raises for a value that belies its !!tag
        raise InputError(f"a value cannot be read ({error!s:.80})", place=place, fix="correct or quote it") from None


def _fix(error: yaml.MarkedYAMLError) -> str:
    if isinstance(error, _Refused):
        return "a config is a short list of settings; check that this is the right file"
    if "escape" in str(error.problem):
        return "write paths with forward slashes, or in single quotes"
    return "correct the YAML there: indent with spaces, keep one of each key, quote text that holds : or #"


def read_document(file: Path) -> tuple[dict[str, Any], str]:
    """A config file's settings, and its text."""
    fix = "name a YAML config; `stagetune init DATA` writes one"
    try:
        with file.open("rb") as stream:
            content = stream.read(LARGEST_FILE + 1)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", place=str(file), fix=fix) from None
    if len(content) > LARGEST_FILE:
        raise InputError(f"it is over {LARGEST_FILE >> 10} KB, too large for a config", place=str(file), fix=fix)
    text = b"".join(utf8_blocks(io.BytesIO(content), str(file))).decode()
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
