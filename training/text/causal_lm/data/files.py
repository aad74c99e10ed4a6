"""Which files make up each source."""

from collections.abc import Iterable, Mapping

from stagetune.training.sources.listing import list_files
from stagetune.training.sources.source import SourceFile
from stagetune.training.text.causal_lm.config import ONLY_SOURCE, Data
from stagetune.training.text.causal_lm.data.documents import without_paperwork
from stagetune.training.text.data_files import Entries, select_files

HELD_OUT_FILES = "held-out files"
"""Stands for the source of held-out files that belong to a mix as a whole."""

_ROLE = "data"


def find_files(data: Data) -> dict[str, Entries]:
    roles = {_ROLE if name == ONLY_SOURCE else f"{_ROLE}.{name}": paths for name, paths in sorted(data.path.items())}
    return select_files(roles, data.split, _data_at)


def source_names(given: Iterable[str]) -> Mapping[str, str]:
    """The training sources' names by role, in a fixed order."""
    return {role: role.partition(".")[2] or ONLY_SOURCE for role in sorted(given) if role.startswith(_ROLE)}


def _data_at(location: str) -> list[SourceFile]:
    files = list_files(location)
    return files if [file.url for file in files] == [location] else without_paperwork(files)
