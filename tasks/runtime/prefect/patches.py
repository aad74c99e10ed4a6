"""All that leans on Prefect's internals, and so the reason why pyproject.toml caps its minor version."""

import logging
import queue
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from prefect import flow_engine
from prefect.context import FlowRunContext
from prefect.events.worker import EventsWorker

from stagetune.training.base.errors import InputError, StagetuneError

FINISHED = "Finished in state "


def log_once(error: StagetuneError, state_message: str) -> None:
    """Has the flow run that is about to fail with this error tell it in its last line, and nowhere else.

    Prefect would log it several times, with its own traceback and with line breaks escaped.
    """

    def tidy(record: logging.LogRecord) -> bool:
        if (message := record.getMessage()).startswith(f"{FINISHED}Failed") and repr(state_message) in message:
            is_input = isinstance(error, InputError)
            record.msg, record.args = f"{FINISHED}Failed: {error}" if is_input else message.replace("\\n", "\n"), ()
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


def _outlive_lost_leases() -> None:
    """Prefect cancels a run whose concurrency lease it cannot renew, and a server forgets its leases when restarted.

    No result depends on the lease, and Prefect has no setting for this. The server frees the slot when the run ends.
    """
    strict = vars(flow_engine)["maintain_concurrency_lease"]

    def maintain(*arguments: Any, **options: Any) -> Any:
        context = FlowRunContext.get()
        if context and context.flow and context.flow.fn.__module__.startswith("stagetune."):
            options |= {"raise_on_lease_renewal_failure": False, "suppress_warnings": True}
        return strict(*arguments, **options)

    vars(flow_engine)["maintain_concurrency_lease"] = maintain


_outlive_lost_leases()
