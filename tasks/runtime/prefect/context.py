"""The flow run that this process is in, and the command or Python call that started it here, if one did."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass

from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext, TagsContext

from stagetune.tasks.runtime.driver import Driver

_CANCEL_CHECK_SECONDS = 3


def current() -> tuple[SyncPrefectClient, FlowRun]:
    context = FlowRunContext.get()
    assert context and context.flow_run and isinstance(context.client, SyncPrefectClient), "not inside the flow"
    return context.client, context.flow_run


@dataclass
class Caller:
    driver: Driver
    """Ready, with the real secrets and a terminal. The flow's parameters are then only what the server shows."""

    started: bool = False
    raised: BaseException | None = None

    @contextmanager
    def waiting(self) -> Iterator[None]:
        self.started = True
        try:
            # Tasks would inherit the flow run's tag, and a task with a tag cannot start without asking the server.
            with TagsContext(current_tags=set()), _cancellable_from_the_ui():
                yield
        except BaseException as error:
            self.raised = error
            raise


CALLER: ContextVar[Caller | None] = ContextVar("caller", default=None)


@contextmanager
def _cancellable_from_the_ui() -> Iterator[None]:
    """Prefect leaves a cancellation to whatever started the process, and here that was a person. It acts as Ctrl-C."""
    client, flow_run = current()
    over = threading.Event()

    def watch() -> None:
        while not over.wait(_CANCEL_CHECK_SECONDS):
            with suppress(Exception):
                state = client.read_flow_run(flow_run.id).state
                if state and (state.is_cancelling() or state.is_cancelled() or state.is_paused()) and not over.is_set():
                    signal.raise_signal(signal.SIGINT)
                    return

    if threading.current_thread() is threading.main_thread():  # signals reach no other
        threading.Thread(target=copy_context().run, args=(watch,), daemon=True).start()
    try:
        yield
    finally:
        over.set()
