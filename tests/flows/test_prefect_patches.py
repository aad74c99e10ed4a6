"""Each patch of Prefect's internals must find what it patches. Run these before raising the cap on its version."""

import asyncio
import inspect
import logging
import subprocess
import sys
import tomllib
from importlib.metadata import version
from pathlib import Path
from types import SimpleNamespace

import httpx
from packaging.requirements import Requirement
from packaging.version import Version
from prefect import flow_engine
from prefect._internal._observation_delivery import ObservationDelivery
from prefect.events.clients import NullEventsClient
from prefect.events.worker import EventsWorker
from prefect.logging.loggers import flow_run_logger, task_run_logger

from stagetune.tasks.runtime.prefect import patches


def test_no_later_minor_version_than_the_tested_one_is_allowed():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    (allowed,) = (it.specifier for it in map(Requirement, project["dependencies"]) if it.name == "prefect")
    tested = Version(version("prefect"))
    assert tested in allowed
    assert f"{tested.major}.{tested.minor + 1}.0" not in allowed


def test_the_engine_keeps_its_lease_through_the_function_that_is_wrapped():
    wrapper = flow_engine.maintain_concurrency_lease
    assert wrapper.__module__ == patches.__name__
    assert " maintain_concurrency_lease(" in inspect.getsource(flow_engine.FlowRunEngine)
    options = inspect.signature(inspect.getclosurevars(wrapper).nonlocals["strict"]).parameters
    assert options.keys() >= {"raise_on_lease_renewal_failure", "suppress_warnings"}


def test_the_engine_sends_its_heartbeats_through_the_function_that_is_wrapped():
    assert flow_engine._send_heartbeats.__module__ == patches.__name__
    assert "with _send_heartbeats(self):" in inspect.getsource(flow_engine.FlowRunEngine)


def test_a_cancel_is_still_listened_for_after_an_outage():
    async def listen():
        polls, heard = iter(range(1000)), asyncio.Queue()

        def unreachable():
            raise httpx.ConnectError("the server is down")

        async def poll():
            if next(polls) < 20:
                unreachable()
            heard.put_nowait("cancel")

        delivery = ObservationDelivery(
            name="observer",
            logger=logging.getLogger(__name__),
            subscriber_factory=unreachable,
            on_event=heard.put_nowait,
            check_current_state=poll,
            on_unavailable=heard.put_nowait,
            polling_interval=0.001,
        )
        await delivery.start()
        first = await heard.get()
        await delivery.stop()
        return first

    assert asyncio.run(listen()) == "cancel"


def test_the_filtered_loggers_and_the_rewritten_line_are_prefects():
    run = SimpleNamespace(id=1, name="run", flow_run_id=1, deployment_id=None)
    assert flow_run_logger(run).logger is logging.getLogger("prefect.flow_runs")
    assert task_run_logger(run).logger is logging.getLogger("prefect.task_runs")
    assert f'f"{patches.FINISHED}{{' in inspect.getsource(flow_engine)


def test_prefects_log_is_kept_off_the_terminal():
    code = """
import logging, sys
from stagetune.tasks.runtime.prefect.patches import keep_prefect_off_the_terminal
for word in ("before", "after"):
    for name in ("prefect.flow_runs", "prefect._internal"):
        logging.getLogger(name).error(word, extra={"flow_run_name": "run"})
    keep_prefect_off_the_terminal()
"""
    told = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stderr
    assert (told.count("before"), told.count("after")) == (2, 0)


def test_unsent_events_are_dropped_from_the_workers_queue(monkeypatch):
    worker = EventsWorker(NullEventsClient, ())  # never started, so nothing else empties it
    monkeypatch.setattr(EventsWorker, "instance", lambda: worker)
    worker._queue.put("event")
    patches.drop_unsent_events()
    assert (worker._queue.qsize(), worker._queue.unfinished_tasks) == (0, 0)
