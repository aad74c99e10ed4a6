"""The model families. Each has a module `recipe` with an instance `RECIPE`, imported only when it is named."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any

from stagetune.training.pipeline.recipe import Recipe

_NAMES = {
    "kronos": "forecasting",
    "translation": "text.translation",
    "causal-lm": "text.causal_lm",
    "grapher": "text.grapher",
}


class _Recipes(Mapping[str, Recipe[Any]]):
    def __getitem__(self, name: str) -> Recipe[Any]:
        if name not in _NAMES:
            raise KeyError(name)
        recipe: Recipe[Any] = import_module(f"stagetune.training.{_NAMES[name]}.recipe").RECIPE
        return recipe

    def __iter__(self) -> Iterator[str]:
        return iter(_NAMES)

    def __len__(self) -> int:
        return len(_NAMES)


RECIPES = _Recipes()
