"""For recipes whose models record what they have learnt from, so that no contender is scored on it."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar, Protocol, runtime_checkable

from stagetune.training.registry.registry import State, Version
from stagetune.training.store.artifacts import Artifacts, Manifest
from stagetune.training.store.records import DamagedError


@dataclass(frozen=True)
class Ancestor:
    version: Version

    corpus: Path | None
    """Its output of cache-data, if the store still has it."""


@runtime_checkable
class KeepsFingerprints(Protocol):
    """Such a recipe's validate stage gets the rival's folder as its input "rival"."""

    fingerprints_file: ClassVar[str]

    def with_fingerprints(self, model: Path, lineage: Iterable[Ancestor], scratch: Path) -> Path:
        """A folder that stands in for a model stored without the file."""


def lineage_of(version: Version | None, state: State, artifacts: Artifacts) -> Iterator[Ancestor]:
    """The version itself, then its parent, and so on."""
    while version:
        corpus = None
        with suppress(DamagedError, KeyError):
            corpus = artifacts.open(artifacts.find(version.stages["cache-data"]))
        yield Ancestor(version, corpus)
        version = state.versions.get(version.parent or 0)


def rival_of(model: Manifest, champion: Version, state: State, artifacts: Artifacts, file: str) -> Version | None:
    """The version whose fingerprints, beside the model's own, decide what is scored.

    That is the champion, unless judging this very model made it so: then it is the champion of before, so that a rerun
    finds its scores in the store.
    """
    rival: Version | None = champion
    version = state.with_digest(model.digest)
    judged = next(iter(state.judgements_of(version)), None) if version else None
    if champion.model.digest == model.digest:
        replaced = judged.champion if judged and judged.promoted else None
        rival = next((it for it in state.retained if it.number == replaced), None)
    elif champion.is_initial and judged and judged.champion == champion.number and judged.comparison is None:
        rival = None
    with suppress(DamagedError):  # a damaged champion is set aside when it is scored
        if rival and artifacts.find(rival.model).files.get(file) != model.files.get(file):
            return rival
    return None
