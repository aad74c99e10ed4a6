"""What a model and its ancestors have learnt from, as hashes that outlast small edits. They travel in its folder.

Text is hashed without its case, spacing and punctuation. Of all its runs of a given length, those with the smallest
hashes stand for it, so a text gives the same ones wherever it begins.
"""

import base64
import re
import unicodedata
import zlib
from array import array
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from stagetune.training.pipeline.card import read_card
from stagetune.training.pipeline.errors import InputError
from stagetune.training.pipeline.scores import SplitName
from stagetune.training.text.splits import FINGERPRINTS_FILE

Hashes = NDArray[np.uint32]

_IGNORED = b" \t\n\r\v\f.,;:!?'\""
_ALSO_IGNORED = re.compile("[\u2018-\u201f«»、。]")
_PHRASE = 24  # bytes: about five words
_PHRASES_IN_A_STRETCH = 8
_SMALL_HASH = 2**64 // 64
_FEWEST_RUNS = 6
_ODD = np.uint64(0x9E3779B97F4A7C15)
_NONE: Hashes = np.empty(0, "<u4")


class Marks(NamedTuple):
    """One sample's hashes."""

    verbatim: Hashes
    """Only a copy has these."""

    phrases: Hashes
    """An edited copy keeps most of these. Other text in the same style may share them."""


Marker = Callable[[Path, SplitName], Iterable[Marks]]
"""A recipe's reader of one split of cache-data's output."""


def plain(text: str) -> bytes:
    if not text.isascii():
        text = _ALSO_IGNORED.sub("", unicodedata.normalize("NFKC", text))
    return text.casefold().encode(errors="replace").translate(None, _IGNORED)


def record_marks(question: str, answer: str = "") -> Marks:
    """For a sentence or a chat. Whatever its answer, a model has seen it if it has seen the question."""
    letters = plain(question)
    return Marks(_whole(letters), _smallest(_phrases(letters + plain(answer))))


def text_marks(text: str) -> Marks:
    """For running text, which may have been cut at other places before."""
    letters = plain(text)
    phrases = _phrases(letters)
    stretches = _joined(phrases, _PHRASE, _PHRASES_IN_A_STRETCH)
    return Marks(_smallest(stretches) if len(stretches) else _whole(letters), _smallest(phrases))


def _whole(letters: bytes) -> Hashes:
    return np.array([zlib.crc32(letters)], np.uint32)


def _phrases(letters: bytes) -> NDArray[np.uint64]:
    eights: NDArray[np.uint64] = np.ndarray(max(0, len(letters) - 7), "<u8", letters, strides=1)  # from every byte on
    return _joined(eights, 8, _PHRASE // 8)


def _joined(values: NDArray[np.uint64], step: int, count: int) -> NDArray[np.uint64]:
    """At every position, one hash of `count` values that lie `step` apart."""
    hashes = np.zeros(max(0, len(values) - step * (count - 1)), np.uint64)
    for start in range(0, step * count, step):
        hashes = (hashes ^ values[start : start + len(hashes)]) * _ODD
        hashes ^= hashes >> np.uint64(32)
    return hashes


def _smallest(hashes: NDArray[np.uint64]) -> Hashes:
    small = hashes[hashes < _SMALL_HASH]
    return (small if len(small) >= _FEWEST_RUNS else np.sort(hashes)[:_FEWEST_RUNS]).astype(np.uint32)


class _Stored(BaseModel):
    complete: bool
    trained: str
    validated: str


@dataclass(frozen=True)
class Fingerprints:
    """Sorted hashes."""

    trained: Hashes = field(default_factory=_NONE.copy)
    validated: Hashes = field(default_factory=_NONE.copy)

    complete: bool = True
    """False if the model or an ancestor learnt from data of which there is no record."""

    @classmethod
    def of(cls, corpus: Path, marker: Marker) -> Self:
        def collected(split: SplitName) -> Hashes:
            hashes = array("I")
            for marks in marker(corpus, split):
                hashes.frombytes(marks.verbatim.tobytes() + marks.phrases.tobytes())
            return np.unique(np.frombuffer(hashes, np.uint32))

        return cls(collected("train"), collected("validation"))

    @classmethod
    def read(cls, folder: Path) -> Self:
        """A published model starts with none."""
        path = folder / FINGERPRINTS_FILE
        if not path.is_file():
            return cls(complete=read_card(folder) is None)
        try:
            stored = _Stored.model_validate_json(path.read_bytes())
            trained, validated = (
                np.frombuffer(base64.b64decode(it), "<u4") for it in (stored.trained, stored.validated)
            )
        except ValueError:
            raise InputError("the file is damaged", place=str(path), fix="export the model again") from None
        return cls(trained, validated, stored.complete)

    def write(self, folder: Path) -> None:
        trained, validated = (base64.b64encode(it.astype("<u4").tobytes()) for it in (self.trained, self.validated))
        stored = _Stored(complete=self.complete, trained=trained.decode(), validated=validated.decode())
        (folder / FINGERPRINTS_FILE).write_text(stored.model_dump_json(), encoding="utf-8")

    def __or__(self, other: "Fingerprints") -> "Fingerprints":
        trained, validated = np.union1d(self.trained, other.trained), np.union1d(self.validated, other.validated)
        return Fingerprints(trained, validated, self.complete and other.complete)

    def barred_from(self, split: SplitName) -> Hashes:
        """What chose a model may choose the next one too, but not judge it."""
        return np.union1d(self.trained, self.validated) if split == "test" else self.trained


def inherit(output: Path, *folders: Path | None) -> None:
    """Writes all that these folders have seen."""
    together = Fingerprints()
    for folder in filter(None, folders):
        together |= Fingerprints.read(folder)
    together.write(output)
