"""All that leans on Prefect's internals, and so the reason why pyproject.toml caps its minor version."""

import logging
import queue
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from prefect import Flow, flow_engine
from prefect._internal import _observation_delivery
from prefect.context import FlowRunContext
from prefect.events import emit_event
from prefect.events.worker import EventsWorker

from stagetune.training.base.errors import InputError, StagetuneError

FINISHED = "Finished in state "
_MOST_FAILED_POLLS = 100_000  # ten seconds apart, so over a week


def log_once(error: StagetuneError, state_message: str) -> None:
    """Has the flow run that is about to fail with this error tell it in its last line, and nowhere else.

    Prefect would log it several times, with its own traceback and with line breaks escaped, and that line as INFO.
    """

    def tidy(record: logging.LogRecord) -> bool:
        if (message := record.getMessage()).startswith(f"{FINISHED}Failed") and repr(state_message) in message:
            is_input = isinstance(error, InputError)
            record.msg, record.args = f"{FINISHED}Failed: {error}" if is_input else message.replace("\\n", "\n"), ()
            _set_level(record, logging.ERROR)
        return not (record.exc_info and record.exc_info[1] is error)

    logging.getLogger("prefect.flow_runs").addFilter(tidy)


@contextmanager
def task_log_silent(when: Callable[[], bool]) -> Iterator[None]:
    def is_wanted(_: logging.LogRecord) -> bool:
        return not when()

    logger = logging.getLogger("prefect.task_runs")
    logger.addFilter(is_wanted)
    try:
        yield
    finally:
        logger.removeFilter(is_wanted)


def keep_prefect_off_the_terminal() -> None:
    """Its log still goes to the server. This lasts, since its background threads also speak up at exit."""
    logging.raiseExceptions = False  # or it prints every failure to send a line
    logging.getLogger(EventsWorker.__name__).setLevel(logging.ERROR)  # or it counts the events left to send
    for logger in (logging.getLogger(), logging.getLogger("prefect._internal")):
        for handler in logger.handlers:
            if type(handler).__module__.startswith("prefect."):
                handler.addFilter(_is_not_from_prefect)


def _is_not_from_prefect(record: logging.LogRecord) -> bool:
    return not record.name.startswith(("prefect", "websockets"))


def drop_unsent_events() -> None:
    """At exit Prefect would try each one for seconds, minutes in all. It has no public way to give them up."""
    unsent = EventsWorker.instance()._queue
    with suppress(queue.Empty):
        while True:
            unsent.get_nowait()
            unsent.task_done()


def _is_ours(flow: Flow[Any, Any] | None) -> bool:
    return flow is not None and flow.fn.__module__.startswith("stagetune.")


def _outlive_lost_leases() -> None:
    """Prefect cancels a run whose concurrency lease it cannot renew, and a server forgets its leases when restarted.

    No result depends on the lease, and Prefect has no setting for this. The server frees the slot when the run ends.
    """
    strict = vars(flow_engine)["maintain_concurrency_lease"]

    def maintain(*arguments: Any, **options: Any) -> Any:
        if (context := FlowRunContext.get()) and _is_ours(context.flow):
            options |= {"raise_on_lease_renewal_failure": False, "suppress_warnings": True}
        return strict(*arguments, **options)

    vars(flow_engine)["maintain_concurrency_lease"] = maintain


def _sign_off_after_the_last_heartbeat() -> None:
    """The rule for dead runs cannot count on a run's final state to follow its last heartbeat.

    Suspend comes before it. And automations get a run's states in order, so those of one that was scheduled minutes
    ago wait a quarter of an hour for its first, of which the scheduler sends no event.
    """
    heartbeats = flow_engine._send_heartbeats

    @contextmanager
    def signing_off(engine: Any, **options: Any) -> Iterator[None]:
        try:
            with heartbeats(engine, **options):
                yield
        finally:
            if _is_ours(engine.flow):
                emit_event(
                    "prefect.flow-run.stopped", {"prefect.resource.id": f"prefect.flow-run.{engine.flow_run.id}"}
                )

    vars(flow_engine)["_send_heartbeats"] = signing_off


def _keep_listening_through_outages() -> None:
    """After three failed polls Prefect stops listening for Cancel and Suspend, and the run trains on regardless."""
    poll = vars(_observation_delivery)["critical_service_loop"]
    vars(_observation_delivery)["critical_service_loop"] = partial(poll, consecutive=_MOST_FAILED_POLLS)


def _cancelling_is_no_error(record: logging.LogRecord) -> bool:
    context = FlowRunContext.get()
    if context and _is_ours(context.flow) and record.getMessage().startswith(f"{FINISHED}Cancelled"):
        _set_level(record, logging.INFO)
    return True


def _set_level(record: logging.LogRecord, level: int) -> None:
    record.levelno, record.levelname = level, logging.getLevelName(level)


_outlive_lost_leases()
_sign_off_after_the_last_heartbeat()
_keep_listening_through_outages()
logging.getLogger("prefect.task_runs").addFilter(_cancelling_is_no_error)
