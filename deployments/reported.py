"""A run in this process that a Prefect server follows. Whatever becomes of the server, it ends as it would alone."""

import logging
import queue
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from typing import Any

from prefect import flow, tags
from prefect.client.schemas.objects import State
from prefect.context import TagsContext
from prefect.events.worker import EventsWorker
from prefect.exceptions import TerminationSignal

from stagetune.deployments.connection import prefect_settings, problem_with
from stagetune.deployments.definitions import HEARTBEAT_SECONDS, TAG, watch_for_dead_runs
from stagetune.flows.sequential_finetune import run_stages, sequential_finetune
from stagetune.tasks.runtime.flow_run import current, failed, stopped
from stagetune.training.pipeline.run import Run

_CANCEL_CHECK_SECONDS = 3


def run_reported(run: Run, url: str, parameters: dict[str, Any]) -> str | None:
    """Raises what the run raised. If the server cannot be used, returns why, and nothing has been run."""
    started = threading.Event()
    raised: list[BaseException] = []

    # The deployed flow reads the config itself. This one's run is ready, with the real secrets and a terminal.
    @flow(name=sequential_finetune.name, flow_run_name=run.plan.config.name, persist_result=False, retries=0)
    def reported(config: str, overrides: list[str], force: list[str]) -> State[Any]:
        with suppress(Exception):  # a user may be allowed to run flows and not to create automations
            watch_for_dead_runs(current()[0])
        started.set()
        try:
            # Tasks would inherit the tag, and a task with a tag cannot start without asking the server.
            with TagsContext(current_tags=set()), _cancellable_from_the_ui():
                return run_stages(run)
        except BaseException as error:
            raised.append(error)
            return failed(error) if isinstance(error, Exception) else stopped()

    settings = prefect_settings(
        PREFECT_API_URL=url, PREFECT_FLOWS_HEARTBEAT_FREQUENCY=HEARTBEAT_SECONDS, PREFECT_CLIENT_MAX_RETRIES=2
    )
    if problem := problem_with(url):
        return problem
    with settings, tags(TAG):
        try:
            reported(**parameters, return_state=True)
        except Exception as error:
            if not started.is_set():
                return f"did not take the run ({type(error).__name__})"
            _drop_unsent_events()
            run.warn(f"The Prefect server at {url} did not get the end of this run. The store has all of it.")
    if raised and isinstance(raised[0], TerminationSignal):
        signal.raise_signal(signal.SIGTERM)  # Prefect took the signal over during the flow; now its owner gets it
    if raised:
        raise raised[0]
    return None


@contextmanager
def _cancellable_from_the_ui() -> Iterator[None]:
    """Prefect leaves a cancellation to whatever started the process, and here that was a person. It acts as Ctrl-C."""
    client, flow_run = current()
    over = threading.Event()

    def watch() -> None:
        while not over.wait(_CANCEL_CHECK_SECONDS):
            with suppress(Exception):
                state = client.read_flow_run(flow_run.id).state
                if state and (state.is_cancelling() or state.is_cancelled()) and not over.is_set():
                    signal.raise_signal(signal.SIGINT)
                    return

    if threading.current_thread() is threading.main_thread():  # signals reach no other
        threading.Thread(target=copy_context().run, args=(watch,), daemon=True).start()
    try:
        yield
    finally:
        over.set()


def _drop_unsent_events() -> None:
    """At exit Prefect would try each one for seconds, minutes in all. It has no public way to give them up."""
    with suppress(queue.Empty, AttributeError):
        unsent = EventsWorker.instance()._queue
        while True:
            unsent.get_nowait()
            unsent.task_done()


def keep_prefect_off_the_terminal() -> None:
    """Its log still goes to the server. This lasts, since its background threads also speak up at exit."""
    logging.raiseExceptions = False  # or it prints every failure to send a line
    for logger in (logging.getLogger(), logging.getLogger("prefect._internal")):
        for handler in logger.handlers:
            if type(handler).__module__.startswith("prefect."):
                handler.addFilter(_is_not_from_prefect)


def _is_not_from_prefect(record: logging.LogRecord) -> bool:
    return not record.name.startswith(("prefect", "websockets"))
