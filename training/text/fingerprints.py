"""What a model and its ancestors have learnt from, as hashes that outlast small edits. They are stored in its folder.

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
from functools import reduce
from operator import or_
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from stagetune.training.base.errors import InputError
from stagetune.training.pipeline.card import read_card
from stagetune.training.pipeline.scores import SplitName
from stagetune.training.registry.fingerprints import withheld_for
from stagetune.training.text.splits import FINGERPRINTS_FILE

Hashes = NDArray[np.uint32]

_IGNORED = b" \t\r\v\f,;:'\""
_STOPS = bytes.maketrans(b"!?", b"..")
_ALSO_IGNORED = re.compile("[\u2018-\u201f«»、]")
_PHRASE = 24  # bytes: about five words
_PHRASES_IN_A_STRETCH = 8
_SMALL_HASH = 2**64 // 64
_FEWEST_RUNS = 6
_FEWEST_SOUGHT = 48
_STOCK = 3  # times that a stock phrase occurs
_SEARCHED_FOR_STOCK = 1 << 22  # hashes: those of about 100,000 sentences
_ODD = np.uint64(0x9E3779B97F4A7C15)
_NONE: Hashes = np.empty(0, "<u4")


class Marks(NamedTuple):
    """One sample's hashes."""

    verbatim: Hashes
    """Only a copy has these."""

    phrases: Hashes
    """An edited copy keeps most of these. Other text in the same style may share them."""

    sought: Hashes
    """More of its phrases, only looked up: those kept of a shorter text within it need not be among its own."""

    sentences: Hashes = _NONE
    """The lines and sentences of running text. One that becomes a record is too short to be told by sampled runs."""


Marker = Callable[[Path, SplitName], Iterable[Marks]]
"""A recipe's reader of one split of cache-data's output."""


def plain(text: str) -> bytes:
    return _with_breaks(text).translate(None, b".\n")


def _with_breaks(text: str) -> bytes:
    """`plain`, but for a full stop after each sentence and a newline after each line."""
    if not text.isascii():
        text = _ALSO_IGNORED.sub("", unicodedata.normalize("NFKC", text)).replace("。", ".")
    return text.casefold().encode(errors="replace").translate(_STOPS, _IGNORED)


def record_marks(question: str, answer: str = "") -> Marks:
    """For a sentence or a chat. Whatever its answer, a model has seen it if it has seen the question."""
    letters = plain(question)
    return Marks(_whole(letters), *_sampled(_phrases(letters + plain(answer))))


def text_marks(text: str) -> Marks:
    """For running text, which may have been cut at other places before."""
    broken = _with_breaks(text)
    lines, sentences = broken.replace(b".", b"").split(b"\n"), broken.replace(b"\n", b"").split(b".")
    letters = b"".join(lines)
    phrases = _phrases(letters)
    stretches = _joined(phrases, _PHRASE, _PHRASES_IN_A_STRETCH)
    verbatim = _smallest(stretches) if len(stretches) else _whole(letters)
    return Marks(verbatim, *_sampled(phrases), _whole(*{it for it in lines + sentences if len(it) >= _PHRASE}))


def _whole(*texts: bytes) -> Hashes:
    return np.array(list(map(zlib.crc32, texts)), np.uint32)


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


def _sampled(phrases: NDArray[np.uint64]) -> tuple[Hashes, Hashes]:
    return _smallest(phrases), _smallest(phrases, _FEWEST_SOUGHT)


def _smallest(hashes: NDArray[np.uint64], fewest: int = _FEWEST_RUNS) -> Hashes:
    small = hashes[hashes < _SMALL_HASH]
    return (small if len(small) >= fewest else np.sort(hashes)[:fewest]).astype(np.uint32)


class _Stored(BaseModel):
    complete: bool
    trained: str
    validated: str
    stock: str = ""


@dataclass(frozen=True)
class Fingerprints:
    """Sorted hashes."""

    trained: Hashes = field(default_factory=_NONE.copy)
    validated: Hashes = field(default_factory=_NONE.copy)

    complete: bool = True
    """False if the model or an ancestor learnt from data of which there is no record."""

    stock: Hashes = field(default_factory=_NONE.copy)
    """A corpus's recurring phrases, sampled or not. They are no sign of a leak, and no model inherits them."""

    @classmethod
    def of(cls, corpus: Path, marker: Marker) -> Self:
        sought = array("I")

        def collected(split: SplitName) -> Hashes:
            hashes = array("I")
            for marks in marker(corpus, split):
                hashes.frombytes(marks.verbatim.tobytes() + marks.phrases.tobytes() + marks.sentences.tobytes())
                if len(sought) < _SEARCHED_FOR_STOCK:
                    sought.frombytes(marks.sought.tobytes())
            return np.unique(np.frombuffer(hashes, np.uint32))

        trained, validated = collected("train"), collected("validation")
        phrases, counts = np.unique(np.frombuffer(sought, np.uint32), return_counts=True)
        return cls(trained, validated, stock=phrases[counts >= _STOCK])

    @classmethod
    def read(cls, folder: Path) -> Self:
        """A published model starts with none."""
        if not (path := folder / FINGERPRINTS_FILE).is_file():
            if (card := read_card(folder)) is None:
                return cls()
            if not (path := withheld_for(card)).is_file():
                return cls(complete=False)
        try:
            stored = _Stored.model_validate_json(path.read_bytes())
            trained, validated, stock = (
                np.frombuffer(base64.b64decode(it), "<u4") for it in (stored.trained, stored.validated, stored.stock)
            )
        except ValueError:
            raise InputError("the file is damaged", place=str(path), fix="export the model again") from None
        return cls(trained, validated, stored.complete, stock)

    def write(self, folder: Path) -> None:
        trained, validated, stock = (
            base64.b64encode(it.astype("<u4").tobytes()).decode() for it in (self.trained, self.validated, self.stock)
        )
        stored = _Stored(complete=self.complete, trained=trained, validated=validated, stock=stock)
        (folder / FINGERPRINTS_FILE).write_text(stored.model_dump_json(exclude_defaults=True), encoding="utf-8")

    def __or__(self, other: "Fingerprints") -> "Fingerprints":
        trained, validated = np.union1d(self.trained, other.trained), np.union1d(self.validated, other.validated)
        return Fingerprints(trained, validated, self.complete and other.complete)

    def barred_from(self, split: SplitName) -> Hashes:
        """What chose a model may choose the next one too, but not judge it."""
        return np.union1d(self.trained, self.validated) if split == "test" else self.trained


def seen_by(*folders: Path | None) -> Fingerprints:
    return reduce(or_, map(Fingerprints.read, filter(None, folders)), Fingerprints())


def inherit(output: Path, *folders: Path | None) -> None:
    seen_by(*folders).write(output)
