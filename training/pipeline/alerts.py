"""Sends alerts to a config's `notify` addresses, each once. names/<name>/alerts.json remembers them.

An address is a secret, so messages and that file know it only by its place in the list.
"""

import logging
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING, Literal

from pydantic import BaseModel

from stagetune.training.base.errors import InputError, StagetuneError
from stagetune.training.base.hashing import digest_json
from stagetune.training.base.redaction import redact
from stagetune.training.config.schema import Config
from stagetune.training.pipeline.outcome import RunResult
from stagetune.training.pipeline.runs import Kind
from stagetune.training.store.records import encode, try_record
from stagetune.training.store.store import Store

if TYPE_CHECKING:
    from apprise import Apprise

STALE, STOPPED, WORSE = "the data is stale", "many symbols have stopped", "the live record has worsened"
"""The subjects of concerns: states that may last for many runs."""

Concerns = Mapping[str, str | None]
"""By subject: a warning, or None if all is well. One that was not looked into is left out."""


class Alert(BaseModel):
    title: str
    body: str
    level: Literal["success", "warning", "failure"]

    occasion: str = ""
    """Another alert of the same subject and occasion is not sent."""

    owed: list[int] = []
    """The addresses that have yet to take it."""


News = Mapping[str, Alert | None]
"""By subject. None says that it is over, so that it is news when it comes back."""


class _Standing(BaseModel):
    alerts: dict[str, Alert] = {}


def of_concerns(concerns: Concerns) -> News:
    return {name: Alert(title=name, body=text, level="warning") if text else None for name, text in concerns.items()}


def of_promotion(result: RunResult) -> News:
    title = f"version {result.version} was promoted"
    alert = Alert(title=title, body=" ".join(result.verdict) or title, level="success", occasion=title)
    return {"promotion": alert} if result.promoted else {}


def of_ending(kind: Kind, error: StagetuneError | None) -> News:
    """Failures that differ only in their numbers, such as times, are one."""
    if error is None:
        return {kind: None}
    occasion = re.sub(r"\d+", "", str(error).partition("\n")[0])
    return {kind: Alert(title=f"a {kind} failed", body=str(error), level="failure", occasion=occasion)}


def check_addresses(config: Config) -> None:
    with _unlogged():
        for place in range(len(config.notify)):
            _service(config, place)


def send(config: Config, news: News) -> list[str]:
    """Also whatever an address is still owed. Returns what went wrong, and raises nothing."""
    if not config.notify:
        return []
    problems = []
    with _remembered(config) as standing, _unlogged():
        for subject, alert in news.items():
            if alert is None:
                standing.pop(subject, None)
            elif subject not in standing or standing[subject].occasion != alert.occasion:
                standing[subject] = alert.model_copy(update={"owed": list(range(len(config.notify)))})
        for place in range(len(config.notify)):
            try:
                for alert in (alert for alert in standing.values() if place in alert.owed):
                    _deliver(config, place, alert)
                    alert.owed.remove(place)
            except StagetuneError as error:
                problems.append(f"An alert was not sent, and the next run tries again. {error}".replace("\n", ". "))
    return problems


@contextmanager
def _remembered(config: Config) -> Iterator[dict[str, Alert]]:
    """The store may be what has failed. Then an alert is better sent twice than never."""
    standing, path = _Standing(), f"names/{config.name}/alerts.json"
    with suppress(Exception), ExitStack() as stack:
        with suppress(Exception):
            (store := Store(config.runtime)).create()
            stack.enter_context(store.leases.hold(f"alerts-{digest_json(config.name)[:12]}"))
            standing = try_record(store.storage, path, _Standing) or standing
            stack.callback(lambda: store.storage.write(path, encode(standing)))
        yield standing.alerts


@contextmanager
def _unlogged() -> Iterator[None]:
    """Apprise and the libraries below it write addresses, or parts of them, into their warnings."""
    before = logging.root.manager.disable
    logging.disable()
    try:
        yield
    finally:
        logging.disable(before)


def _service(config: Config, place: int) -> "Apprise":
    from apprise import Apprise, AppriseAsset

    entry, where = config.notify[place].get_secret_value(), f"notify, entry {place + 1}"
    if not (address := entry if "://" in entry else os.environ.get(entry)):
        raise InputError("no variable of this name is set", place=where, fix="set it where Stagetune runs")
    service = Apprise(asset=AppriseAsset(app_id="Stagetune", image_url_mask="", image_url_logo=""))  # no links out
    with suppress(Exception):  # its text may hold the address
        if service.add(address):
            return service
    raise InputError("Apprise cannot use this address", place=where, fix="check its form against Apprise's manual")


def _deliver(config: Config, place: int, alert: Alert) -> None:
    from apprise import NotifyType

    service, title = _service(config, place), f"{config.name}: {alert.title}"
    with suppress(Exception):
        if service.notify(redact(alert.body), title, NotifyType(alert.level), body_format="text"):
            return
    fix = "check the address, and that this machine can reach it"
    raise StagetuneError("the service refused it, or did not answer", place=f"notify, entry {place + 1}", fix=fix)
