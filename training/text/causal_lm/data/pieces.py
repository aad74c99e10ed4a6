"""Documents split into train, validation and test, in pieces small enough to keep memory flat."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import NamedTuple

from stagetune.training.files.packing import Readable
from stagetune.training.pipeline.scores import SplitName
from stagetune.training.text.causal_lm.data.documents import Document, DocumentReader, Record
from stagetune.training.text.splits import SPLITS, split_of

PIECE_LENGTH = 1 << 16

MANY_DOCUMENTS = 100
"""With fewer, a share of whole documents would often be none, so each text file gives up its end instead."""

_FEW_FILES, _SHORTEST_CUT = 10, 4000  # among more files, the ends of shorter ones would be many scraps

# Places where tokenizers start a new token anyway, best first.
_SEAMS = (re.compile(r"(?<=\S)(?= \S)"), re.compile(r"(?<=[^\W_])(?=[\s，。、！？])"))


class Piece(NamedTuple):
    text: str
    first: bool
    last: bool
    """Of its document."""


def cut(blocks: Iterable[str], length: int, first: bool = True, last: bool = True) -> Iterator[Piece]:
    """A text in pieces of at most `length` characters, which give the same tokens as the whole where they can."""
    text, start = "", 0
    for block in blocks:
        text, start = text[start:] + block, 0
        while len(text) - start > length:
            seams = (seam.search(text, start + length * 3 // 4, start + length) for seam in _SEAMS)
            end = next((found.start() for found in seams if found), start + length)
            yield Piece(text[start:end], first, False)
            start, first = end, False
    yield Piece(text[start:], first, last)


def split_pieces(
    reader: DocumentReader, files: Sequence[Readable], shares: Mapping[str, float]
) -> Iterator[tuple[SplitName, Piece]]:
    counter = reader.afresh()
    count = sum(1 for _ in islice(counter.documents(files), MANY_DOCUMENTS)) if any(shares.values()) else MANY_DOCUMENTS
    for document in reader.documents(files):
        if isinstance(document, Record):
            split = split_of(document.identity, shares)
            pieces = [Piece(document.text, True, True)] if reader.found == "chat" else cut(document(), PIECE_LENGTH)
            yield from ((split, piece) for piece in pieces)
            continue
        is_cut = count < _FEW_FILES or (count < MANY_DOCUMENTS and sum(map(len, document())) >= _SHORTEST_CUT)
        for split, part in groupby((_by_position if is_cut else _by_content)(document, shares), itemgetter(0)):
            yield from ((split, piece) for piece in cut((block for _, block in part), PIECE_LENGTH))


def _by_content(document: Document, shares: Mapping[str, float]) -> Iterator[tuple[SplitName, str]]:
    blocks = iter(document())
    opening = next(blocks)
    split = split_of(opening, shares)
    return ((split, block) for block in chain([opening], blocks))


def _by_position(document: Document, shares: Mapping[str, float]) -> Iterator[tuple[SplitName, str]]:
    length = sum(map(len, document()))
    edges = [0, int(length * (1 - sum(shares.values()))), int(length * (1 - shares.get("test", 0))), length]
    position = 0
    for block in document():
        for split, start, end in zip(SPLITS, edges, edges[1:], strict=False):
            if part := block[max(start - position, 0) : max(end - position, 0)]:
                yield split, part
        position += len(block)
