"""Which files belong to which split."""

from collections.abc import Sequence
from itertools import count, takewhile

from stagetune.training.sources.listing import list_files
from stagetune.training.sources.source import SourceFile
from stagetune.training.text.data_files import Entries, Files, select_files
from stagetune.training.text.translation.config import Data

_PAPERWORK = ("readme", "license", "licence", "citation", "_about")
_NOT_DATA = (".md", ".yaml", ".yml", ".html", ".pdf", ".py", ".sh")


def _data_at(location: str) -> list[SourceFile]:
    named = [(file.name.rpartition("/")[2].lower(), file) for file in list_files(location)]
    return [file for name, file in named if not name.startswith(_PAPERWORK) and not name.endswith(_NOT_DATA)]


def _role(split: str, number: int) -> str:
    return split if number == 1 else f"{split}-{number}"


def find_files(data: Data) -> dict[str, Entries]:
    """Each entry of a list has a role of its own, since a list's order says which side is the source."""
    selected = select_files({"train": data.path}, data.split, _data_at)
    return {_role(split, number): [entry] for split, own in selected.items() for number, entry in enumerate(own, 1)}


def entries(files: Files, split: str) -> list[Sequence[SourceFile]]:
    """The files of each entry in a split's list."""
    return [files[role] for role in takewhile(files.__contains__, (_role(split, number) for number in count(1)))]
