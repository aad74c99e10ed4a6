"""Which files are trained on, which are held out, and the text that they share. Light enough for `plan`."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence

from stagetune.training.base.errors import InputError
from stagetune.training.base.filesystems import is_url
from stagetune.training.sources.source import SourceFile
from stagetune.training.text.splits import HELD_OUT, TextSplit

Files = Mapping[str, Sequence[SourceFile]]
"""By role, which is the name of an input of cache-data."""

_SPLIT_WORDS = {"train": "train", "training": "train", "test": "test"} | dict.fromkeys(
    ("dev", "val", "valid", "validation"), "validation"
)
_SPLIT_ALONE = re.compile(rf"(^|/)({'|'.join(_SPLIT_WORDS)})([\d_-]|of)*[./]")

Entries = list[tuple[str, list[SourceFile]]]
"""The locations in a list of paths, each with the files that are read there."""


def select_files(
    training: Mapping[str, list[str]], split: TextSplit, data_at: Callable[[str], list[SourceFile]]
) -> dict[str, Entries]:
    """For each training role and each split with files of its own. `data_at` lists what the recipe can read."""
    held_out = {name: _entries(paths, data_at, set()) for name, paths in split.paths().items()}
    taken = {_real_path(file) for entries in held_out.values() for _, files in entries for file in files}
    return {role: _entries(paths, data_at, taken) for role, paths in training.items()} | held_out


def _entries(locations: list[str], data_at: Callable[[str], list[SourceFile]], taken: set[str]) -> Entries:
    listed = [(location, data_at(location)) for location in locations]
    place = ", ".join(locations)
    if locations and not any(files for _, files in listed):
        raise InputError("no file here is of a kind that this recipe reads", place=place, fix="name the data files")
    kept = [(location, [file for file in files if _real_path(file) not in taken]) for location, files in listed]
    if not any(files for _, files in kept):
        cause = "every file here is also held out, and so is not trained on" if taken else "a split has no files"
        raise InputError(cause, place=place or "data", fix="give each split files of its own, or a share")
    return [(location, files) for location, files in kept if files]


def _real_path(file: SourceFile) -> str:
    return file.url if is_url(file.url) else os.path.realpath(file.url)


def training_files(files: Files) -> list[SourceFile]:
    return [file for role, own in files.items() if not role.startswith(HELD_OUT) for file in own]


def named_as_held_out(files: Iterable[SourceFile]) -> dict[str, list[SourceFile]]:
    """Files such as dev.json and test.json, by split, if there are others to train on.

    Unless some file is named for training, the word must stand alone or be all that tells a file from another,
    since blood-test-results.txt is no split.
    """
    words = {file: re.findall("[a-z]+", file.name.lower()) for file in files}
    has_training = any(_SPLIT_WORDS.get(word) == "train" for own in words.values() for word in own)
    names, named = set(map(tuple, words.values())), defaultdict(list)
    for file, own in words.items():
        splits = {_SPLIT_WORDS[word] for word in own if word in _SPLIT_WORDS}
        rest = tuple(word for word in own if word not in _SPLIT_WORDS)
        is_split = len(splits) == 1 and (has_training or rest in names or _SPLIT_ALONE.search(file.name.lower()))
        named[splits.pop() if is_split else "train"].append(file)
    return dict(named) if named.pop("train", None) else {}


def held_out_by_name(entries: Mapping[str, Entries], split: TextSplit) -> dict[str, list[SourceFile]]:
    """For the splits that a config leaves unset. A file that `data.path` itself names is meant for training."""
    training = [entry for role, own in entries.items() if not role.startswith(HELD_OUT) for entry in own]
    named = named_as_held_out(file for _, files in training for file in files)
    listed = {location for location, _ in training}
    found = {name: [file for file in files if file.url not in listed] for name, files in named.items()}
    return {name: files for name, files in found.items() if files and name not in split.model_fields_set}


class Overlap:
    """Counts the samples that two splits share. It remembers only held-out ones, so add those first."""

    def __init__(self, files: Files, unit: str) -> None:
        self._named = named_as_held_out(training_files(files))
        self.unit = unit
        self._samples: dict[str, Counter[int]] = {split: Counter() for split in ("train", *HELD_OUT)}

    def add(self, split: str, sample: Hashable) -> None:
        digest = hash(sample)
        if split != "train" or digest in self._samples["validation"] or digest in self._samples["test"]:
            self._samples[split][digest] += 1

    def warnings(self) -> Iterator[str]:
        for split, files in self._named.items():
            names = some([file.name for file in files])
            yield f"Read as training data: {names}. To hold a file out, name it under data.split.{split}."
        for earlier, split in (("train", "validation"), ("train", "test"), ("validation", "test")):
            samples = self._samples[split]
            if shared := sum(count for digest, count in samples.items() if digest in self._samples[earlier]):
                yield f"The {earlier} split also has {shared:,} of the {samples.total():,} {split} {self.unit}."


def some(names: Sequence[str]) -> str:
    return ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
