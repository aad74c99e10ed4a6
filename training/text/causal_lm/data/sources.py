"""Which files make up each source. A role is the name of an input of cache-data."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial

from stagetune.training.pipeline.sources.source import SourceFile
from stagetune.training.text.causal_lm.config import ONLY_SOURCE, Data
from stagetune.training.text.causal_lm.data.documents import is_paperwork

HELD_OUT_FILES = "held-out files"
"""Stands for the source of held-out files that belong to a mix as a whole."""

_ROLE = "data"


def roles(data: Data) -> dict[str, tuple[list[str], Callable[[SourceFile], bool]]]:
    """Each role's locations, and which of the files there belong to it."""
    held_out, taken = data.split.paths(), data.split.held_out_urls()
    found = {}
    for name, locations in sorted(data.path.items()):
        role = _ROLE if name == ONLY_SOURCE else f"{_ROLE}.{name}"
        found[role] = (locations, partial(_belongs, locations, taken))
    return found | {split: (locations, partial(_belongs, locations, set())) for split, locations in held_out.items()}


def source_names(given: Iterable[str]) -> Mapping[str, str]:
    """The training sources' names by role, in a fixed order."""
    return {role: role.partition(".")[2] or ONLY_SOURCE for role in sorted(given) if role.startswith(_ROLE)}


def _belongs(locations: list[str], taken: set[str], file: SourceFile) -> bool:
    return file.url not in taken and (file.url in locations or not is_paperwork(file.name))
