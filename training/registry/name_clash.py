"""Two configs with one name share its versions. That is meant only if they are about the same data."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from stagetune.training.base.errors import InputError
from stagetune.training.pipeline.plan import Plan
from stagetune.training.pipeline.stage import CACHE_DATA
from stagetune.training.registry.incumbents import Incumbents
from stagetune.training.store.artifacts import Manifest
from stagetune.training.store.records import DamagedError


def check_name_clash(plan: Plan, incumbents: Incumbents, data: Manifest) -> str | None:
    """Refuses data with nothing in common with any version's, if another config that still exists made them all.

    So a project may be moved or copied, and its data may drift or be replaced. Returns a warning if no symbol is left.
    """
    versions = [version for version in reversed(incumbents.registry.state().retained) if CACHE_DATA in version.stages]
    if any(version.stages[CACHE_DATA].digest == data.digest for version in versions):
        return None

    def earlier() -> Iterator[set[str]]:
        for version in versions:
            with suppress(DamagedError, FileNotFoundError, ValueError, KeyError):
                yield _topics(plan, plan.store.artifacts.find(version.stages[CACHE_DATA]))

    own, compared = _topics(plan, data), False
    for theirs in earlier():
        if own & theirs:
            return None
        compared = True
    if not compared:
        return None

    name, ours, topic = plan.config.name, incumbents.config_file, plan.recipe.succession.topic
    files = [Path(version.config_file) for version in versions if version.config_file]
    files = [file for file in files if not (ours and _was_copied(plan, ours, file))]
    # Without symbols to go by, new data is no sign of a slip, unless the name merely follows from the file's.
    others = (file for file in files if ours and file.is_file() and (topic or file.stem == ours.stem == name))
    if ours not in files and (other := next(others, None)):
        raise InputError(
            f"{name!r} in this store belongs to {other}, whose data has no {topic or 'file'} in common with this",
            place="name",
            fix="give this config a `name:` of its own. If it takes over from that one, move that file away",
        )
    if topic is None:
        return None
    return (
        f"No {topic} in this data was in that of any earlier version of {name!r}, yet they compete for one champion. "
        "If it is another project, give it a `name:` of its own."
    )


def _was_copied(plan: Plan, ours: Path, theirs: Path) -> bool:
    """Whether the store came along with our config's folder, and theirs still has the original."""
    store = Path(plan.config.runtime.store)
    if theirs.parent == ours.parent or not store.is_relative_to(ours.parent):
        return False
    original = theirs.parent / store.relative_to(ours.parent)
    return original.is_dir() and not original.samefile(store)


def _topics(plan: Plan, data: Manifest) -> set[str]:
    if plan.recipe.succession.topic:  # one small file, where `open` would fetch and check all the data
        return plan.recipe.succession.topics(lambda name: plan.store.storage.read(f"{data.folder}/{name}"))
    return {digest for given in data.cache_key.inputs.values() for digest in given.parts.values()}
