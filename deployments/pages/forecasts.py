"""A config's forecasts and their record, worked out again only when the ledger, the bars or the config change."""

import threading
import time
from concurrent.futures import Future, wait
from pathlib import Path

from stagetune.deployments.pages.live import BUSY, Live
from stagetune.deployments.pages.overview import Overview
from stagetune.training.base.errors import StagetuneError, explain
from stagetune.training.forecasting.commands.live.latest import Latest
from stagetune.training.forecasting.config import forecast_config
from stagetune.training.pipeline.plan import Plan
from stagetune.training.store.ledger import Ledger


class Forecasts:
    def __init__(self, cache: Path) -> None:
        self._cache = cache
        self._known: dict[str, tuple[object, Future[Latest], float]] = {}
        self._turn = threading.Lock()

    def live(self, overview: Overview, patience: float | None) -> Live:
        return Live(overview, self._latest(overview, patience))

    def _latest(self, overview: Overview, patience: float | None) -> Latest:
        """A long record takes minutes, so it is scored in a thread, and waited for in its first `patience` seconds."""
        config = forecast_config(overview.config)
        runtime = config.runtime.model_copy(update={"cache": str(self._cache)})  # the default is inside the store
        config = config.model_copy(update={"runtime": runtime})
        ledger = Ledger(overview.store.storage, config.name)
        try:
            plan = Plan(overview.recipe, config)
            inputs = (ledger.length(), plan.data_digest, config, overview.state.versions.get(1))
            while True:
                with self._turn:
                    if (known := self._known.get(config.name)) is None or (known[1].done() and known[0] != inputs):
                        known = self._known[config.name] = (inputs, _started(plan), time.monotonic())
                left = None if patience is None else max(0, known[2] + patience - time.monotonic())
                if not wait([known[1]], left).done:
                    return Latest.without_bars(config, ledger, BUSY)
                if known[0] == inputs:
                    break
            if isinstance(known[1].exception(), OSError):
                self._known.pop(config.name, None)  # it may well work the next time
            return known[1].result()
        except (StagetuneError, OSError) as error:  # a broken price file must not hide the rest of the page
            return Latest.without_bars(config, ledger, f"The bars cannot be read. {explain(error)}")


def _started(plan: Plan) -> Future[Latest]:
    future = Future[Latest]()

    def work() -> None:
        try:
            plan.commit()  # the store exists, so this only remembers the files' digests
            future.set_result(Latest.of(plan, Ledger(plan.store.storage, plan.config.name)))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()  # an executor's thread would hold up the server's exit
    return future
