"""Which files belong to which split. Light enough for `plan`."""

from collections.abc import Callable, Mapping, Sequence
from itertools import count, takewhile

from stagetune.training.pipeline.scores import SplitName
from stagetune.training.pipeline.sources.source import SourceFile
from stagetune.training.text.translation.config import Data

SPLITS: tuple[SplitName, ...] = ("train", "validation", "test")
_PAPERWORK = ("readme", "license", "licence", "citation", "_about")
_NOT_DATA = (".md", ".yaml", ".yml", ".html", ".pdf", ".py", ".sh")


def is_data(file: SourceFile) -> bool:
    name = file.name.rpartition("/")[2].lower()
    return not name.startswith(_PAPERWORK) and not name.endswith(_NOT_DATA)


def _role(split: str, number: int) -> str:
    return split if number == 1 else f"{split}-{number}"


def roles(data: Data) -> dict[str, tuple[str, Callable[[SourceFile], bool]]]:
    """Each role's location, and which of the files there belong to it.

    Each entry of a list has a role of its own, since a list's order says which side is the source.
    """
    held_out, taken = data.split.paths(), data.split.held_out_urls()

    def is_for_training(file: SourceFile) -> bool:
        """A held-out file that `data.path` also names is used for both."""
        return is_data(file) and (file.url not in taken or file.url in data.path)

    return {
        _role(split, number): (path, is_for_training if split == "train" else is_data)
        for split, paths in {"train": data.path, **held_out}.items()
        for number, path in enumerate(paths, 1)
    }


def entries(files: Mapping[str, Sequence[SourceFile]], split: str) -> list[Sequence[SourceFile]]:
    """The files of each entry in a split's list."""
    return [files[role] for role in takewhile(files.__contains__, (_role(split, number) for number in count(1)))]
