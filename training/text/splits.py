"""Held-out splits of the text recipes: each is a share of the data or files of its own."""

import hashlib
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from stagetune.training.config.schema import Config, Section
from stagetune.training.config.values import Location
from stagetune.training.pipeline.scores import SplitName

SPLITS: tuple[SplitName, ...] = ("train", "validation", "test")
HELD_OUT = SPLITS[1:]
FINGERPRINTS_FILE = "fingerprints.json"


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
        return {name: vars(self)[name] for name in HELD_OUT if name in vars(self)}

    def shares(self) -> dict[str, float]:
        return {name: value for name, value in self._given().items() if not isinstance(value, list)}

    def paths(self) -> dict[str, list[str]]:
        return {name: value for name, value in self._given().items() if isinstance(value, list)}

    @property
    def scored(self) -> Literal["validation", "test"]:
        """Validation chose the model, so it stands in only when asked to, not for a test share that drew nothing."""
        return "validation" if self.shares().get("test") == 0 else "test"

    def keys_read(self) -> tuple[str, ...]:
        """For `Stage.reads`: without the paths, since their files come in as inputs."""
        return ("data.split", *(f"!data.split.{name}" for name in self.paths()))


class TextValidation(Section):
    assume_unseen: bool = False  # the user's word that a model without fingerprints never saw the held-out data


class TextConfig(Config):
    data: Any
    """Each recipe has its own, with at least `path`, `split` and `encoding`."""


def split_of(text: str, shares: Mapping[str, float]) -> SplitName:
    """Decided by the text alone: repeats stay together, and new data never moves a held-out sample into training."""
    position = int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=6).digest()) / 2**48
    if position < shares.get("test", 0):
        return "test"
    return "validation" if position >= 1 - shares.get("validation", 0) else "train"
