"""The work of one run of the `forecast` flow. It trains nothing, and leaves no artifact for the collector to weigh."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from stagetune.training.base.errors import InputError
from stagetune.training.base.hashing import digest_json
from stagetune.training.base.redaction import redact
from stagetune.training.config.overrides import Overrides
from stagetune.training.config.schema import Config
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.pipeline.loading import load_config
from stagetune.training.pipeline.plan import Plan
from stagetune.training.recipes import RECIPES
from stagetune.training.registry.registry import Registry
from stagetune.training.store.ledger import Ledger

if TYPE_CHECKING:
    from stagetune.training.forecasting.commands.live.sending import Sent


class Tick:
    in_flow_run = False
    label = ""

    def __init__(self, file: str | Path, overrides: Overrides = None) -> None:
        recipe, config = load_config(RECIPES, file, overrides)
        if not isinstance(config, ForecastConfig):
            raise InputError(f"{recipe.name} models make no forecasts", place="recipe", fix="name a forecasting config")
        self.config: Config = config
        self.settings, self.plan = config, Plan(recipe, config)
        self.ledger = Ledger(self.plan.store.storage, config.name)
        self.sent: Sent | None = None
        self._registry = Registry(self.plan.store.storage, config.name)
        self._warnings: list[str] = []

    def walk(self, body: Callable[[Self], object]) -> None:
        from stagetune.training.forecasting.commands.current import current_bars

        self._registry.version(None)  # without a champion, say so before anything is read or written
        turn = self.plan.store.leases.hold(f"forecast-{digest_json(self.config.name)[:12]}")
        with turn, current_bars(self.plan) as self.bars:
            body(self)

    def warn(self, message: str) -> None:
        self._warnings.append(redact(message))
        if self.in_flow_run:
            from prefect.logging import get_run_logger

            get_run_logger().warning(self._warnings[-1])

    @property
    def has_news(self) -> bool:
        return self.sent is not None

    def document(self) -> dict[str, Any]:
        sent = self.sent
        return {
            "name": self.config.name,
            "recorded": sent.symbols if sent else 0,
            "output": str(sent.file) if sent and sent.file else None,
            "warnings": self._warnings,
        }

    def conclusion(self) -> str:
        if not self.sent:
            return "no new bar"
        place = f" into {self.sent.file}" if self.sent.file else ""
        forecast = f"forecast {self.sent.symbols:,} of {len(self.bars.symbols):,} symbols"
        return " ".join([f"{forecast} with version {self.sent.version}{place}.", *self._warnings])
