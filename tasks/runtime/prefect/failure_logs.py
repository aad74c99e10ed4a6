"""Prefect logs a failure several times, with its own traceback and with line breaks escaped. This tidies that."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from stagetune.training.base.errors import InputError, StagetuneError

_FINISHED = "Finished in state Failed"


def log_once(error: StagetuneError, state_message: str) -> None:
    """Has the flow run that is about to fail with this error tell it in its last line, and nowhere else."""

    def tidy(record: logging.LogRecord) -> bool:
        if (message := record.getMessage()).startswith(_FINISHED) and repr(state_message) in message:
            is_input = isinstance(error, InputError)
            record.msg, record.args = f"{_FINISHED}: {error}" if is_input else message.replace("\\n", "\n"), ()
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
