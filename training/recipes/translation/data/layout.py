"""Which files belong to which split. Light enough for `plan`."""

from collections.abc import Mapping, Sequence
from itertools import count, takewhile

from stagetune.training.pipeline.sources.source import SourceFile
from stagetune.training.pipeline.splits import SplitName
from stagetune.training.recipes.translation.config import Data

SPLITS: tuple[SplitName, ...] = ("train", "validation", "test")
_PAPERWORK = ("readme", "license", "licence", "citation", "_about")
_NOT_DATA = (".md", ".yaml", ".yml", ".html", ".pdf", ".py", ".sh")


def is_data(file: SourceFile) -> bool:
    name = file.name.rpartition("/")[2].lower()
    return not name.startswith(_PAPERWORK) and not name.endswith(_NOT_DATA)


def _role(split: str, number: int) -> str:
    return split if number == 1 else f"{split}-{number}"


def locations(data: Data) -> dict[str, str]:
    """By role. Each entry of a list has its own, since a list's order says which side is the source."""
    lists = {"train": data.path, **data.split.paths()}
    return {_role(split, number): path for split, paths in lists.items() for number, path in enumerate(paths, 1)}


def entries(files: Mapping[str, Sequence[SourceFile]], split: str) -> list[Sequence[SourceFile]]:
    """The files of each entry in a split's list."""
    return [files[role] for role in takewhile(files.__contains__, (_role(split, number) for number in count(1)))]
