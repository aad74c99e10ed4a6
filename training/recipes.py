"""Finds a recipe by its name: one of ours, or a user's own as module:attribute. Each is imported only when named."""

from collections.abc import Iterator, Mapping
from pkgutil import resolve_name
from typing import Any

from stagetune.training.base.errors import InputError
from stagetune.training.config.overrides import Overrides
from stagetune.training.pipeline.loading import ConfigSource, load_config
from stagetune.training.pipeline.plan import Plan
from stagetune.training.pipeline.recipe import Recipe

_BUILT_IN = {
    "forecast": "stagetune.training.forecasting.recipe:RECIPE",
    "translation": "stagetune.training.text.translation.recipe:RECIPE",
    "causal-lm": "stagetune.training.text.causal_lm.recipe:RECIPE",
    "grapher": "stagetune.training.text.grapher.recipe:RECIPE",
}


class _Recipes(Mapping[str, Recipe[Any]]):
    """Lists only the built-in ones."""

    def __getitem__(self, name: str) -> Recipe[Any]:
        if name in _BUILT_IN:
            built_in: Recipe[Any] = resolve_name(_BUILT_IN[name])
            return built_in
        if ":" not in name:
            raise KeyError(name)
        try:
            found = resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            fix = "install its package where Stagetune runs, or put its folder on PYTHONPATH"
            raise InputError(f"{name} cannot be imported ({error})", place="recipe", fix=fix) from error
        if not isinstance(found, Recipe):
            fix = "name an instance of a subclass of stagetune.recipe.Recipe"
            raise InputError(f"{name} is not a recipe", place="recipe", fix=fix)
        return found

    def __iter__(self) -> Iterator[str]:
        return iter(_BUILT_IN)

    def __len__(self) -> int:
        return len(_BUILT_IN)


RECIPES = _Recipes()


def load_plan(config: ConfigSource, overrides: Overrides = None) -> Plan:
    return Plan(*load_config(RECIPES, config, overrides))
