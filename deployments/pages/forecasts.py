"""The forecasting part of a page, worked out again only when the ledger, the bars or the config have changed."""

import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stagetune.training.base.errors import StagetuneError, explain
from stagetune.training.config.schema import Config
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.pipeline.plan import Plan
from stagetune.training.pipeline.recipe import Recipe
from stagetune.training.store.ledger import Ledger

if TYPE_CHECKING:
    from stagetune.training.forecasting.commands.live.latest import RecordedForecasts


class Forecasts:
    def __init__(self, cache: Path) -> None:
        self._cache = cache
        self._known: dict[str, tuple[object, RecordedForecasts]] = {}
        self._turn = threading.Lock()  # matplotlib's style is global

    def recorded(self, recipe: Recipe[Any], config: Config) -> "RecordedForecasts | None":
        """None for a recipe that makes no forecasts."""
        if not isinstance(config, ForecastConfig):
            return None
        from stagetune.training.forecasting.commands.live.latest import (  # brings pandas
            RecordedForecasts,
            recorded_forecasts,
        )

        runtime = config.runtime.model_copy(update={"cache": str(self._cache)})  # the default is inside the store
        with self._turn:
            plan = Plan(recipe, config.model_copy(update={"runtime": runtime}))
            ledger = Ledger(plan.store.storage, config.name)
            if not (entries := ledger.entries()):
                return RecordedForecasts(problems=ledger.problems)
            try:
                inputs = (entries, plan.data_digest, config)
                if config.name not in self._known or self._known[config.name][0] != inputs:
                    plan.commit()  # the store exists, so this only remembers the files' digests
                    self._known[config.name] = (inputs, recorded_forecasts(plan, config, ledger))
            except (StagetuneError, OSError) as error:  # a broken price file must not hide the rest of the page
                return RecordedForecasts(problems=[str(explain(error))])
            return self._known[config.name][1]
