"""The commands `init` and `inspect`."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stagetune.cli.common import JsonOption, command_line, console, print_json, print_table, printable, split_overrides
from stagetune.training.base.errors import InputError

if TYPE_CHECKING:
    from stagetune.training.config.schema import Config
    from stagetune.training.pipeline.recipe import Recipe

_DEFAULT_RECIPE = "forecast"

DataArguments = Annotated[
    list[str],
    typer.Argument(
        metavar="DATA [KEY=VALUE]...",
        help="A file, folder, glob or URL (two files for aligned text), then any settings for reading it.",
    ),
]
RecipeOption = Annotated[str, typer.Option(help="forecast, translation, causal-lm or grapher.")]


def inspect(data: DataArguments, recipe: RecipeOption = _DEFAULT_RECIPE, as_json: JsonOption = False) -> None:
    """Show how the data is read, and what is repaired. DATA may also be a config."""
    from stagetune.training.pipeline.loading import load_config
    from stagetune.training.recipes import RECIPES

    paths, overrides = split_overrides(data)
    if is_config := len(paths) == 1 and paths[0].lower().endswith((".yaml", ".yml")):
        chosen, config = load_config(RECIPES, paths[0], overrides)
        config = chosen.completed(config)
    else:
        chosen, config = _config_for(paths, overrides, recipe)
    with _naming_the_recipe(not is_config and chosen.name == _DEFAULT_RECIPE):
        inspection = chosen.inspect(config)
    if as_json:
        print_json(inspection.document)
        return
    screen = console()
    for panel in inspection.panels:
        screen.print(printable(panel.title), style="bold")
        if panel.text:
            screen.print(printable(panel.text))
        if panel.table:
            print_table(screen, panel.table)
        screen.print()


def init(
    data: DataArguments,
    recipe: RecipeOption = _DEFAULT_RECIPE,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="By default named after the data.")] = None,
) -> None:
    """Write a short commented config that suits the data."""
    from stagetune.training.base.filesystems import is_url
    from stagetune.training.files.output import writing
    from stagetune.training.pipeline.protection import protect_data, protect_place

    paths, overrides = split_overrides(data)
    chosen, config = _config_for(paths, overrides, recipe)
    if private := [key for key in overrides if key.partition("=")[0] in ("notify", "data.refresh")]:
        raise InputError(
            "init does not write it", place=private[0].partition("=")[0], fix="add it to the file afterwards"
        )
    file = output or Path(f"{_stem(paths[0])}.yaml")
    if file.exists():
        raise InputError("it already exists", place=str(file), fix="choose another name with -o FILE")
    protect_place(file, config)
    if file.suffix.lower() not in (".yaml", ".yml"):  # which every recipe passes over
        protect_data([file], config.model_dump(mode="json").get("data"))
    seen_from_file = [p if is_url(p) or Path(p).is_absolute() else os.path.relpath(p, file.parent) for p in paths]
    path = json.dumps(seen_from_file[0] if len(paths) == 1 else seen_from_file, ensure_ascii=False)
    with _naming_the_recipe(chosen.name == _DEFAULT_RECIPE):
        text = chosen.suggest(config, path)
    with writing(file) as stream:
        stream.write(text.encode())
    console().print(f"Wrote {file}:\n\n{printable(text)}\nNext: {command_line('run', str(file))}")


@contextmanager
def _naming_the_recipe(is_default: bool) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if is_default:
            error.fix = f"{error.fix or 'correct it'}. For text, add --recipe"
        raise


def _stem(path: str) -> str:
    names = [part.partition(".")[0] for part in Path(path.partition("?")[0]).absolute().parts]
    usable = [name for name in names if re.fullmatch(r"\w[\w ()+-]*", name) and name != "default"]
    return usable[-1] if usable else "stagetune"


def _config_for(paths: list[str], overrides: list[str], recipe: str) -> tuple["Recipe[Any]", "Config"]:
    from stagetune.training.config.overrides import parse_overrides
    from stagetune.training.pipeline.loading import config_from_overrides
    from stagetune.training.recipes import RECIPES

    if not paths:
        raise InputError("no data was named", fix="name a file, a folder, a glob or a URL")
    given = {"recipe": recipe, "data.path": paths[0] if len(paths) == 1 else paths}
    return config_from_overrides(RECIPES, given | parse_overrides(overrides))
