"""Drives one run of the `forecast` flow. It trains nothing, and leaves no artifact for the collector to weigh."""

import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from stagetune.tasks.runtime.artifact import Artifact
from stagetune.tasks.runtime.driver import Driver
from stagetune.tasks.runtime.prefect.ui import log
from stagetune.training.base.hashing import digest_json
from stagetune.training.config.overrides import Overrides
from stagetune.training.forecasting.config import ForecastConfig, forecast_config
from stagetune.training.pipeline.alerts import STALE, News, of_concerns
from stagetune.training.pipeline.outcome import Outcome
from stagetune.training.pipeline.runs import RunRecord, Runs
from stagetune.training.recipes import load_plan
from stagetune.training.registry.registry import Registry
from stagetune.training.store.ledger import Ledger


class Sending(Artifact):
    def __init__(self, outcome: Outcome, recorded: int = 0, file: Path | None = None) -> None:
        super().__init__({}, outcome)
        self.is_new, self.summary = outcome.status == "ran", outcome.reason
        self.recorded, self.file = recorded, file


class LiveForecast(Driver):
    config: ForecastConfig
    _sending: Sending

    def __init__(self, file: str | Path, overrides: Overrides = None) -> None:
        super().__init__(load_plan(file, overrides))
        self.ledger = Ledger(self.plan.store.storage, forecast_config(self.config).name)
        self._concerns: dict[str, str | None] = {}

    def execute(self, body: Callable[[Self], Any], /) -> None:
        store, name = self.plan.store, self.config.name
        Registry(store.storage, name).version(None)  # without a champion, say so before anything is read or written
        with store.leases.hold(f"forecast-{digest_json(name)[:12]}"):
            self._sending = body(self)
            record = RunRecord(
                finished=True, stopped=time.time(), summary=self._sending.summary, warnings=self._warnings
            )
            Runs(store.storage, name, "tick").note(record)

    def note_concern(self, subject: str, warning: str | None) -> None:
        self._concerns[subject] = warning
        if warning:
            self.warn(warning)

    def alerts(self) -> News:
        return of_concerns(self._concerns)

    @property
    def state_name(self) -> str:
        return "Stale" if self._is_stalled else super().state_name

    @property
    def _is_stalled(self) -> bool:
        return bool(self._concerns.get(STALE)) and not self._sending.is_new

    def warn(self, message: str) -> None:
        super().warn(message)
        if self.in_flow_run:
            log(message, logging.WARNING)

    @property
    def has_news(self) -> bool:
        return self._sending.is_new or self._is_stalled

    def document(self) -> dict[str, Any]:
        recorded, output = self._sending.recorded, self._sending.file and str(self._sending.file)
        return {"name": self.config.name, "recorded": recorded, "output": output, "warnings": self._warnings}

    def conclusion(self) -> str:
        return " ".join(self._warnings if self._is_stalled else [self._sending.summary, *self._warnings])
