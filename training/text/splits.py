"""Held-out splits of the text recipes: each is a share of the data or files of its own."""

import glob
import hashlib
import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Annotated, Self

import yaml
from pydantic import BeforeValidator, Field, model_validator

from stagetune.training.pipeline.config.schema import Section
from stagetune.training.pipeline.config.values import Location
from stagetune.training.pipeline.scores import SplitName
from stagetune.training.pipeline.sources.listing import list_files
from stagetune.training.pipeline.sources.source import SourceFile

_SPLIT_WORDS = {"train": "train", "training": "train", "test": "test"} | dict.fromkeys(
    ("dev", "val", "valid", "validation"), "validation"
)


def _share_or_paths(value: object) -> object:
    if isinstance(value, str):
        try:
            return float(value.removesuffix("%")) / (100 if value.endswith("%") else 1)
        except ValueError:
            return [value]
    return value


Locations = Annotated[list[Location], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]
HeldOut = Annotated[Annotated[float, Field(ge=0, lt=1)] | list[Location], BeforeValidator(_share_or_paths)]


class TextSplit(Section):
    validation: HeldOut = 0.05
    test: HeldOut = 0.05

    @model_validator(mode="after")
    def _leaves_something(self) -> Self:
        if self.validation == 0:
            raise ValueError("validation cannot be 0: the best model is chosen on it")
        if sum(self.shares().values()) >= 1:
            raise ValueError("the shares leave nothing to train on")
        return self

    def _given(self) -> dict[str, float | list[str]]:
        # A stage's view of the config lacks the keys that hold paths.
        return {name: vars(self)[name] for name in ("validation", "test") if name in vars(self)}

    def shares(self) -> dict[str, float]:
        return {name: value for name, value in self._given().items() if not isinstance(value, list)}

    def held_out_urls(self) -> set[str]:
        """Of the splits' own files, which often lie in the training folder."""
        return {file.url for locations in self.paths().values() for place in locations for file in list_files(place)}

    def paths(self) -> dict[str, list[str]]:
        return {name: value for name, value in self._given().items() if isinstance(value, list)}

    def keys_with_paths(self) -> tuple[str, ...]:
        """For `Stage.reads`: takes the paths out, since their files come in as inputs."""
        return tuple(f"!data.split.{name}" for name in self.paths())


def split_of(text: str, shares: Mapping[str, float]) -> SplitName:
    """Decided by the text alone: repeats stay together, and new data never moves a held-out sample into training."""
    position = int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=6).digest()) / 2**48
    if position < shares.get("test", 0):
        return "test"
    return "validation" if position >= 1 - shares.get("validation", 0) else "train"


def splits_in_name(file: SourceFile) -> set[str]:
    return {_SPLIT_WORDS[word] for word in re.split("[^a-z]+", file.name.lower()) if word in _SPLIT_WORDS}


def named_as_held_out(files: Sequence[SourceFile]) -> dict[str, list[str]]:
    """Names such as dev.json and test.json, by split, if there are other files to train on."""
    named = defaultdict(list)
    for file in files:
        roles = splits_in_name(file)
        named[roles.pop() if len(roles) == 1 else "train"].append(file.name)
    return dict(named) if named.pop("train", None) else {}


def held_out_by_name(locations: Sequence[str], files: Sequence[SourceFile], written: str) -> dict[str, str]:
    """For `init`, if the data is one folder: the YAML for each split that has files named after it.

    `written` is the YAML for the folder.
    """
    if len(locations) != 1 or glob.has_magic(locations[0]):
        return {}
    folder = str(yaml.safe_load(written))
    paths = {split: [posixpath.join(folder, n) for n in names] for split, names in named_as_held_out(files).items()}
    return {split: json.dumps(own if len(own) > 1 else own[0], ensure_ascii=False) for split, own in paths.items()}
