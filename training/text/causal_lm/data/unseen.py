"""Held-out passages that no contender has learnt from."""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import Any, Literal, NamedTuple

from stagetune.training.pipeline.job import Job
from stagetune.training.text.causal_lm.chat.chat import Chat
from stagetune.training.text.causal_lm.data.corpus import PASSAGE_LENGTH, Corpus, Part
from stagetune.training.text.causal_lm.data.pieces import Piece
from stagetune.training.text.fingerprints import Marks, text_marks
from stagetune.training.text.leaks import Screen


class _Passage(NamedTuple):
    position: int
    piece: Piece
    marks: Marks


class Unseen:
    def __init__(self, job: Job[Any], split: Literal["validation", "test"]) -> None:
        self._corpus = Corpus(job.inputs["text"])
        self.screen: Screen[_Passage] = Screen(job, job.inputs["text"], split, lambda passage: passage.marks)

    def for_scoring(self, part: Part, characters: int) -> list[Piece]:
        return list(_rejoined(filter(self.screen.keeps, self._passages(part, characters))))

    def for_choosing(self, part: Part) -> Iterator[Piece]:
        return _rejoined(self.screen.for_choosing(lambda: self._passages(part, part.characters)))

    def _passages(self, part: Part, characters: int) -> Iterator[_Passage]:
        pieces = chain([Piece("", True, True)], self._corpus.passages(part, characters))
        for position, (before, piece) in enumerate(pairwise(pieces)):
            is_scrap = not piece.first and len(piece.text) < PASSAGE_LENGTH // 2  # too short to be told by itself
            text = before.text * is_scrap + piece.text
            yield _Passage(position, piece, Chat.from_json(text).marks() if part.chats else text_marks(text))


def _rejoined(passages: Iterable[_Passage]) -> Iterator[Piece]:
    """A passage that follows a gap counts as the start of a document."""
    expected = 0
    for position, piece, _ in passages:
        yield piece._replace(first=piece.first or position != expected)
        expected = position + 1
