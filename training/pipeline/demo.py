"""Puts a recipe's demo in a folder, without replacing anything there."""

import tempfile
from pathlib import Path
from typing import Any

from stagetune.training.base.errors import InputError
from stagetune.training.files.output import writing
from stagetune.training.pipeline.protection import protect_place
from stagetune.training.pipeline.recipe import Recipe


def place_demo(recipe: Recipe[Any], folder: Path) -> Path:
    """Returns its config. A demo that is already there keeps any edits."""
    with tempfile.TemporaryDirectory() as made:
        config = recipe.write_demo(Path(made))
        files = sorted(filter(Path.is_file, Path(made).rglob("*")), key=lambda file: file == config)  # the config last
        contents = {folder / file.relative_to(made): file.read_bytes() for file in files}
    *_, placed = contents
    protect_place(placed)
    for path, content in () if placed.exists() else contents.items():
        if path.exists() and path.read_bytes() != content:
            raise InputError("the demo would replace this file", place=str(path), fix="choose another --folder")
    for path, content in contents.items():
        if not path.exists():
            with writing(path) as stream:
                stream.write(content)
    return placed
