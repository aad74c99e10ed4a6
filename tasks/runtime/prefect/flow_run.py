"""The flow run as the server knows it: its name, its parameters, its place in the queue and its final state."""

import logging
import re
from collections.abc import Callable
from contextlib import nullcontext, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from prefect.client.schemas import filters
from prefect.client.schemas.objects import State, StateType
from prefect.states import Cancelled, Completed, Failed

from stagetune.tasks.runtime.driver import Driver, RunDriver, Study
from stagetune.tasks.runtime.endings import carry_out, fail_early, on_stderr
from stagetune.tasks.runtime.launch.refresh import refresh_data
from stagetune.tasks.runtime.prefect.context import CALLER, current
from stagetune.tasks.runtime.prefect.patches import log_once
from stagetune.tasks.runtime.prefect.ui import UiObserver, UiStudy, log
from stagetune.training.base.errors import StagetuneError, explain
from stagetune.training.base.redaction import redact, redact_all
from stagetune.training.config.overrides import Overrides
from stagetune.training.config.schema import Config
from stagetune.training.pipeline.loading import load_config
from stagetune.training.pipeline.runs import LIVE_KINDS, Kind
from stagetune.training.recipes import RECIPES
from stagetune.training.registry.registry import Registry
from stagetune.training.report.versions import live_sentence
from stagetune.training.store.store import Store

STOPPED = "Stopped. The next run carries on from where this one was."
_IDLE = " (nothing new)"
_WITHOUT_FLAGS = {
    "--from": "`start`",
    "--every": "`every`",
    "--vary": "`vary`",
    "--trials N": "`trials`",
    "--trials": "`trials`",
    "--parallel": "`parallel`",
    "with --debug": "in a terminal, with --debug,",
}
_FLAG = re.compile(rf"(?<!\S)({'|'.join(_WITHOUT_FLAGS)})\b")


def execute_in_flow_run(kind: Kind, body: Callable[[Any], object], prepare: Callable[[], Driver]) -> State[Any]:
    """Executes the body with the server following, and returns the flow run's final state.

    `prepare` makes the driver from a deployment's parameters. A command has made its own.
    """
    caller, driver = CALLER.get(), None
    try:
        with caller.waiting() if caller else nullcontext():
            driver = caller.driver if caller else _deployed(kind, prepare)
            _show_in_ui(driver)
            carry_out(kind, driver, body, on_stderr if caller else _warn)
    except Exception as error:
        shown = without_causes(error) if caller else _for_the_form(explain(error))
        message = _with_live_version(str(shown), driver.config if driver else _config_of_run(), "\n")
        log_once(shown, message)
        return Failed(message=message, data=shown)
    except BaseException:
        if caller:
            return Cancelled(message=_with_live_version(STOPPED, caller.driver.config))
        raise  # whatever started this process reports the cancellation
    if not driver.has_news:
        with suppress(Exception):  # the server may have gone
            _mark_idle(driver.config)
    message = _with_live_version(f"{redact(driver.conclusion()).removesuffix('.')}.", driver.config)
    return Completed(name=driver.state_name, message=message, data=driver.document())


def _deployed(kind: Kind, prepare: Callable[[], Driver]) -> Driver:
    client, flow_run = current()
    try:
        _hide_secret_parameters()
        _supersede_missed_ticks()
        if kind in LIVE_KINDS and flow_run.deployment_id and (file := flow_run.parameters.get("config")):
            is_own = file == client.read_deployment(flow_run.deployment_id).parameters.get("config")
            refresh_data(file, flow_run.parameters.get("overrides"), log, is_deployed=is_own)
        return prepare()
    except Exception as error:
        if config := _config_of_run():
            fail_early(kind, config, _for_the_form(explain(error)), is_deployed=True, warn=_warn)
        raise


def _warn(message: str) -> None:
    log(message, logging.WARNING)


def _for_the_form(error: StagetuneError) -> StagetuneError:
    """It names a deployment's parameters, and not the command's flags."""

    def reworded(text: str | None) -> str | None:
        return text and _FLAG.sub(lambda flag: _WITHOUT_FLAGS[flag[0]], text)

    return type(error)(error.cause, place=reworded(error.place), fix=reworded(error.fix))


def _show_in_ui(driver: Driver) -> None:
    driver.in_flow_run = True
    if isinstance(driver, RunDriver):
        driver.journal.observers.append(UiObserver(driver))
        driver.journal.is_scheduled |= current()[1].auto_scheduled  # perhaps by a schedule that was added in the UI
    elif isinstance(driver, Study):
        driver.observers.append(UiStudy(driver))


def _with_live_version(message: str, config: Config | None, gap: str = " ") -> str:
    with suppress(OSError, StagetuneError):  # the store may be what has failed
        if config:
            return f"{message}{gap}{live_sentence(Registry(Store(config.runtime).storage, config.name).state())}"
    return message


def _hide_secret_parameters() -> None:
    """Someone may have typed a URL with a password into the run form, and the server keeps what it is given."""
    client, flow_run = current()
    if (hidden := redact_all(flow_run.parameters)) != flow_run.parameters:
        client.update_flow_run(flow_run.id, parameters=hidden)


def _supersede_missed_ticks() -> None:
    """This tick is about to read the newest data, which is all that the other overdue ones would do."""
    client, flow_run = current()
    if not (flow_run.auto_scheduled and flow_run.deployment_id):
        return
    overdue = filters.FlowRunFilter(
        deployment_id=filters.FlowRunFilterDeploymentId(any_=[flow_run.deployment_id]),
        state=filters.FlowRunFilterState(type=filters.FlowRunFilterStateType(any_=[StateType.SCHEDULED])),
        expected_start_time=filters.FlowRunFilterExpectedStartTime(before_=datetime.now(UTC)),
    )
    for tick in client.read_flow_runs(flow_run_filter=overdue):
        if tick.auto_scheduled and tick.parameters == flow_run.parameters:
            state: State[Any] = Cancelled(name="Superseded", message="Another tick has looked at the data since.")
            client.set_flow_run_state(tick.id, state)


def without_causes(error: Exception) -> StagetuneError:
    """A copy that is safe to show: Prefect logs an error with all its causes, which may hold secrets."""
    known = explain(error)
    return type(known)(known.cause, place=known.place, fix=known.fix)


def run_name() -> str:
    """A flow run is named after its config, unless someone has named it."""
    if caller := CALLER.get():
        return caller.driver.config.name
    flow_run = current()[1]
    if not (flow_run.auto_scheduled or _is_made_up(flow_run.name)):
        return flow_run.name.removesuffix(_IDLE)  # on a retry there may be something
    config = _config_of_run()
    return config.name if config else Path(redact(flow_run.parameters.get("config") or "demo")).stem


def _config_of_run() -> Config | None:
    """Without the overrides if they are at fault, as the flow will report."""
    parameters = current()[1].parameters
    attempts: list[Overrides] = [parameters.get("overrides"), None]
    for overrides in attempts if parameters.get("config") else ():
        try:
            return load_config(RECIPES, parameters["config"], overrides)[1]
        except Exception:
            continue
    return None


def _mark_idle(config: Config) -> None:
    client, flow_run = current()
    if flow_run.name == config.name:
        client.set_flow_run_name(flow_run.id, config.name + _IDLE)


def _is_made_up(name: str) -> bool:
    """The server keeps no sign that it chose the name itself, but it draws two words from these lists."""
    from coolname.data import config

    lists: Any = config.values()
    words = {word for entry in lists for word in entry.get("words", ())}
    return name.count("-") == 1 and words.issuperset(name.split("-"))
