"""For recipes whose models record what they have learnt from, so that no contender is scored on it.

Fingerprints let whoever has them test whether a text was trained on, so an export leaves them behind, with the account
that made it. Its own runs can then start from the export, and still know what it has seen.
"""

import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Protocol, runtime_checkable

from stagetune.training.base.errors import StagetuneError
from stagetune.training.base.hashing import digest_json
from stagetune.training.files.output import writing
from stagetune.training.pipeline.stage import CACHE_DATA
from stagetune.training.registry.registry import Registry, State, Version
from stagetune.training.store.artifacts import Artifacts, Manifest
from stagetune.training.store.privacy import make_private
from stagetune.training.store.records import DamagedError
from stagetune.training.store.store import user_folder


@dataclass(frozen=True)
class Ancestor:
    version: Version

    corpus: Path | None
    """Its output of cache-data, if the store still has it."""


@runtime_checkable
class KeepsFingerprints(Protocol):
    """Such a recipe's validate stage gets the model that it is `screened_against` as its input "incumbent"."""

    fingerprints_file: ClassVar[str]

    def with_fingerprints(self, model: Path, lineage: Iterable[Ancestor], scratch: Path) -> Path:
        """A folder that stands in for a model stored without the file."""


def lineage_of(version: Version | None, registry: Registry, artifacts: Artifacts) -> Iterator[Ancestor]:
    """The version itself, then its parent, and so on."""
    state = registry.state()
    while version:
        corpus = None
        with suppress(DamagedError, KeyError):
            corpus = artifacts.folder(version.stages[CACHE_DATA])
        yield Ancestor(version, corpus)
        version = state.versions.get(version.parent or 0)


def with_fingerprints(recipe: object, model: Path, lineage: Iterable[Ancestor], scratch: Path) -> Path:
    """The model's folder. If it was stored without its fingerprints, `scratch` gets one with them rebuilt."""
    if isinstance(recipe, KeepsFingerprints) and not (model / recipe.fingerprints_file).is_file():
        return recipe.with_fingerprints(model, lineage, scratch)
    return model


def screened_against(
    model: Manifest, champion: Version, state: State, artifacts: Artifacts, file: str
) -> Version | None:
    """The version whose fingerprints, beside the model's own, decide what is scored.

    That is the champion, unless judging this very model made it so: then it is the champion of before, so that a rerun
    finds its scores in the store.
    """
    other: Version | None = champion
    version = state.with_digest(model.digest)
    judged = next(iter(state.judgements_of(version)), None) if version else None
    if champion.model.digest == model.digest:
        replaced = judged.champion if judged and judged.promoted else None
        other = next((it for it in state.retained if it.number == replaced), None)
    elif champion.is_initial and judged and judged.champion == champion.number and judged.comparison is None:
        other = None
    with suppress(DamagedError):  # a damaged champion is set aside when it is scored
        if other and artifacts.find(other.model).files.get(file) != model.files.get(file):
            return other
    return None


def withheld_for(card: Mapping[str, Any]) -> Path:
    """Where the fingerprints of the export with this card are, if this account made it."""
    return user_folder() / "fingerprints" / f"{digest_json(card.get('version'))[:32]}.json"


def withhold(fingerprints: Path, card: Mapping[str, Any]) -> None:
    kept = withheld_for(card)
    with suppress(OSError, StagetuneError):  # a home may be read-only, and a run that misses them says so
        make_private(user_folder(), kept.parent.name)
        with fingerprints.open("rb") as source, writing(kept) as target:
            shutil.copyfileobj(source, target)
    fingerprints.unlink()
