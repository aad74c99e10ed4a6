"""From a config file and overrides to a recipe and its checked settings."""

import difflib
import json
import re
import typing
import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from stagetune.training.base.errors import InputError
from stagetune.training.config.document import line_of, read_document
from stagetune.training.config.foreign_keys import our_key_for
from stagetune.training.config.overrides import Overrides, apply_overrides, parse_overrides
from stagetune.training.config.schema import DEFAULT_RECIPE, Config
from stagetune.training.pipeline.recipe import Recipe
from stagetune.training.store import migration

Recipes = Mapping[str, Recipe[Any]]
_NEVER_SHOWN = ("notify", "data.refresh")

ConfigSource = str | Path | Mapping[str, Any]
"""A config's file, or what the file would hold. Paths in a mapping start at the working folder."""


class NoDataPath(InputError):
    """The config does not say where its data is."""


def file_of(config: ConfigSource) -> Path | None:
    return None if isinstance(config, Mapping) else Path(config).expanduser().absolute()


def load_config(recipes: Recipes, path: ConfigSource, overrides: Overrides = None) -> tuple[Recipe[Any], Config]:
    typed = parse_overrides(overrides)
    if (file := file_of(path)) is None:
        plain = json.loads(json.dumps(path, default=_plain))
        return _checked(
            recipes, {"name": "notebook", **_without_blanks(plain)}, typed, _Origin("config", Path.cwd(), "")
        )
    document, text = read_document(file)
    if not _looks_like_ours(document):
        imported = (recipe.import_config(document, typed, file) for recipe in recipes.values())
        if ours := next(filter(None, imported), None):
            document, text = ours, ""
    name = re.sub(r"[^\w .()+-]", "-", unicodedata.normalize("NFC", file.stem)).lstrip(" .()+-")[:100]
    return _checked(recipes, {"name": name, **_without_blanks(document)}, typed, _Origin(str(path), file.parent, text))


def config_from_overrides(recipes: Recipes, overrides: Overrides) -> tuple[Recipe[Any], Config]:
    """For commands that have data but no config file."""
    return _checked(recipes, {"name": "data"}, parse_overrides(overrides), _Origin("", Path.cwd(), ""))


def recipe_named(recipes: Recipes, name: str, place: str) -> Recipe[Any]:
    if name not in recipes:
        fix = f"choose from: {', '.join(recipes)}; or name your own as module:attribute"
        raise InputError(f"there is no recipe {name!r}", place=place, fix=fix)
    return recipes[name]


class _Origin(typing.NamedTuple):
    file: str
    folder: Path
    text: str

    def place(self, keys: list[str], typed: Mapping[str, Any]) -> str:
        dotted = ".".join(keys)
        if any(key == dotted or key.startswith(f"{dotted}.") for key in typed) or not self.file:
            return f"override {dotted}"
        line = line_of(self.text, keys)
        return ", ".join(filter(None, [self.file, f"line {line}" if line else "", dotted]))


def _plain(value: object) -> object:
    """Paths, dates and NumPy's numbers, as a file would spell them."""
    return dict(value) if isinstance(value, Mapping) else str(value)


def _looks_like_ours(document: Mapping[str, Any]) -> bool:
    data = document.get("data")
    return "recipe" in document or (isinstance(data, dict) and "path" in data)


def _checked(
    recipes: Recipes, document: Mapping[str, Any], typed: Mapping[str, Any], origin: _Origin
) -> tuple[Recipe[Any], Config]:
    settings = _without_blanks(apply_overrides(document, typed))
    settings["recipe"] = migration.recipe_name(str(settings.get("recipe", DEFAULT_RECIPE)))
    recipe = recipe_named(recipes, settings["recipe"], origin.place(["recipe"], typed))
    settings.setdefault("data", {})
    try:
        return recipe, recipe.config_type.model_validate(settings, context={"folder": origin.folder})
    except ValidationError as error:
        raise _explained(error.errors(), recipe.config_type, origin, typed) from None


def _without_blanks(settings: dict[str, Any]) -> dict[str, Any]:
    """A key with no value, such as a section whose lines are all commented out, means the default."""
    return {k: _without_blanks(v) if isinstance(v, dict) else v for k, v in settings.items() if v is not None}


def _section_type(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_section_type, typing.get_args(annotation))), None)


def _subsections(section: type[BaseModel]) -> dict[str, type[BaseModel] | None]:
    return {field.alias or name: _section_type(field.annotation) for name, field in section.model_fields.items()}


def _all_keys(section: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, subsection in _subsections(section).items():
        yield prefix + name
        if subsection:
            yield from _all_keys(subsection, f"{prefix}{name}.")


def _keys_of(problem: ErrorDetails, section: type[BaseModel] | None) -> list[str]:
    """The problem's location without pydantic's list positions and names of union members."""
    keys = []
    for part in map(str, problem["loc"]):
        if section and part in _subsections(section):
            keys.append(part)
            section = _subsections(section)[part]
    return [*keys, str(problem["loc"][-1])] if problem["type"] in ("extra_forbidden", "invalid_key") else keys


def _suggestion(keys: list[str], config_type: type[BaseModel]) -> str:
    known = [key.split(".") for key in _all_keys(config_type)]
    siblings = [key[-1] for key in known if key[:-1] == keys[:-1]]
    if elsewhere := [".".join(key) for key in known if key[-1] == keys[-1].rpartition(".")[2]]:
        return f"did you mean {' or '.join(elsewhere)}?"
    if ours := our_key_for(keys[-1], [".".join(key) for key in known]):
        return ours
    if nearest := difflib.get_close_matches(keys[-1].lower(), siblings, n=1):
        return f"did you mean {'.'.join([*keys[:-1], nearest[0]])}?"
    return f"the keys here are: {', '.join(siblings)}"


def _explained(
    problems: list[ErrorDetails], config_type: type[BaseModel], origin: _Origin, typed: Mapping[str, Any]
) -> InputError:
    # A misspelt key also makes the right one missing; the misspelling is the thing to report.
    first = min(problems, key=lambda problem: problem["type"] != "extra_forbidden")
    keys = _keys_of(first, config_type)
    place = origin.place(keys, typed)
    if first["type"] in ("extra_forbidden", "invalid_key"):
        return InputError("unknown key", place=place, fix=_suggestion(keys, config_type))
    if first["type"] == "missing":
        kind = NoDataPath if keys == ["data", "path"] else InputError
        return kind("this key is required", place=place, fix=f"add {'.'.join(keys)} to the config")
    wishes = [
        "it should be a section of `key: value` lines"
        if problem["type"] == "model_type"
        else problem["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        for problem in problems
        if _keys_of(problem, config_type) == keys
    ]
    value = first["input"]
    cause = "these settings do not work" if isinstance(value, dict) else f"{value!r:.80} does not work here"
    if ".".join(keys) in _NEVER_SHOWN:
        cause = "this does not work here"
    return InputError(cause, place=place, fix=", or ".join(dict.fromkeys(wishes)))
