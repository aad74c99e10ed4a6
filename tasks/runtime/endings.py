"""However a flow ends, and however early, the store has a record for the pages, and `notify` is told."""

import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from stagetune.tasks.runtime.driver import Driver
from stagetune.training.base.errors import StagetuneError, explain
from stagetune.training.config.schema import Config
from stagetune.training.pipeline import alerts
from stagetune.training.pipeline.runs import LIVE_KINDS, Kind, RunRecord, Runs
from stagetune.training.store.store import Store

Warn = Callable[[str], None]


def on_stderr(problem: str) -> None:
    print(f"Warning: {problem}", file=sys.stderr)


def carry_out(kind: Kind, driver: Driver, body: Callable[[Any], object], warn: Warn = on_stderr) -> None:
    """`warn` hears of alerts that could not be sent."""
    ending: alerts.News = {}  # a run that is stopped has neither failed nor recovered
    try:
        driver.execute(body)
        ending = alerts.of_ending(kind, None)
    except Exception as error:
        ending = alerts.of_ending(kind, explain(error))
        if not driver.is_on_record:
            _keep_failure(kind, driver.config, explain(error), create=driver.in_flow_run)
        raise
    finally:
        for problem in alerts.send(driver.config, {**driver.alerts(), **ending}):
            warn(problem)


def fail_early(kind: Kind, config: Config, error: Exception, *, is_deployed: bool, warn: Warn = on_stderr) -> None:
    """For one that could not even be prepared."""
    _keep_failure(kind, config, explain(error), create=is_deployed)
    for problem in alerts.send(config, alerts.of_ending(kind, explain(error))):
        warn(problem)


def _keep_failure(kind: Kind, config: Config, error: StagetuneError, create: bool) -> None:
    """A slip at the terminal makes no store."""
    with suppress(OSError, StagetuneError):  # the store may be what has failed
        if kind in LIVE_KINDS and ((store := Store(config.runtime)).exists or create):
            store.create()
            Runs(store.storage, config.name, kind).note(RunRecord(error=str(error), stopped=time.time()))
