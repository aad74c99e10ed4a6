"""`store verify`: reads everything back and checks every digest."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from stagetune.training.registry.registry import Registry, State, Version
from stagetune.training.store.artifacts import Ref, home
from stagetune.training.store.checkpoints import Checkpoints
from stagetune.training.store.ledger import Ledger
from stagetune.training.store.records import DamagedError
from stagetune.training.store.store import Store


@dataclass
class Verification:
    artifacts: int = 0
    checkpoints: int = 0
    problems: list[str] = field(default_factory=list)


def verify(store: Store) -> Verification:
    """Damaged artifacts are marked, so that the next run rebuilds them. What a live run deletes is not damage."""
    found = Verification()
    for kind, key in store.artifacts.homes():
        found.artifacts += 1
        found.problems += _artifact_problems(store, kind, key)
    for work in store.storage.children("work"):
        checkpoints = Checkpoints(store.storage, f"work/{work}")
        for checkpoint in filter(None, checkpoints.listed().values()):
            found.checkpoints += 1
            try:
                checkpoints.open(checkpoint, fresh=True)
            except DamagedError as error:
                if checkpoints.listed().get(checkpoint.folder):
                    found.problems.append(f"{error.place}: {error.cause}")
    for name in store.names():
        found.problems += _registry_problems(store, name)
        found.problems += Ledger(store.storage, name).verify()
    return found


def _artifact_problems(store: Store, kind: str, key: str) -> Iterator[str]:
    """Only the newest generation counts: older ones matter only to registered versions, which are checked below."""
    problem = None
    for generation, manifest in reversed(store.artifacts.generations(kind, key).items()):
        problem = None
        try:
            if manifest is None:
                raise DamagedError("the manifest is damaged", place=store.storage.address(home(kind, key)))
            store.artifacts.open(manifest, fresh=True)
        except DamagedError as error:
            if generation in store.artifacts.generations(kind, key):
                problem = f"{error.place}: {error.cause}"
    if problem:
        yield problem


def _registry_problems(store: Store, name: str) -> Iterator[str]:
    registry = Registry(store.storage, name)
    try:
        versions = registry.state().retained
    except DamagedError as error:
        yield f"{error.place}: {error.cause}"
        return
    for version in versions:
        for what, model in _models(registry.state(), version).items():
            try:
                store.artifacts.find(model)
            except DamagedError:
                if model in _models(registry.state(), version).values():
                    yield f"{name}, version {version.number}: its {what} is missing or damaged"


def _models(state: State, version: Version) -> dict[str, Ref]:
    refitted = state.refitted.get(version.number)
    models = {"model": version.model} | ({"refitted model": refitted.model} if refitted and refitted.model else {})
    return {} if version.number in state.retired else models
