"""Raw text to words and sentences, cut the way labelled data usually is."""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from typing import Any

_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}]"
_LETTER = rf"[[\p{{L}}\p{{M}}\p{{N}}_]&&[^{_UNSPACED}]]"
_WORD = "|".join(
    [
        r"(?:\p{L}\.){2,}",  # U.S.
        r"\p{N}+(?:[.,:]\p{N}+)+",  # 3.5
        rf"(?<={_LETTER})['’]s(?!{_LETTER})",
        rf"{_LETTER}+(?:(?:[-&]|['’](?!s(?!{_LETTER}))){_LETTER}+)*",  # Jean-Luc, AT&T, O'Neill
        r"\S",
    ]
)
_STOPS = frozenset(".!?。！？")
_CLOSERS = frozenset("”’)]」』")

SHAPES = 5


@cache
def _splitter() -> Any:
    # Python's own \w stops at combining marks, which would cut Hindi or decomposed accents into pieces.
    from tokenizers import Regex, pre_tokenizers

    return pre_tokenizers.Split(Regex(_WORD), "removed", invert=True)


def find_words(text: str, abbreviations: Collection[str] = ()) -> list[tuple[int, int]]:
    """Each word's first character and the one after its last. An initial or an abbreviation keeps its full stop."""
    found: list[tuple[int, int]] = []
    for word, (start, end) in _splitter().pre_tokenize_str(text.encode(errors="replace").decode()):
        if word == "." and found and found[-1][1] == start:
            joined = text[found[-1][0] : end]
            if joined in abbreviations or (len(joined) == 2 and joined.isupper()):
                start = found.pop()[0]
        found.append((start, end))
    return found


def is_abbreviation(word: str) -> bool:
    return 2 < len(word) <= 7 and word.endswith(".") and word[:-1].isalpha()


def sentence_ends(words: Sequence[str]) -> Iterator[int]:
    """The index after each sentence's last word."""
    stopped = False
    for index, word in enumerate(words):
        if stopped and word not in _STOPS and word not in _CLOSERS:
            stopped = False
            if not word[:1].islower():
                yield index
        stopped = stopped or word in _STOPS
    if words:
        yield len(words)


def shape(word: str) -> int:
    """What an uncased encoder cannot see, and names depend on."""
    if word[:1].isupper():
        return 1 if len(word) > 1 and word.isupper() else 2
    return 3 if word[:1].isdigit() else 4 if word[:1].isalpha() else 0


def spelled_out(type_name: str) -> list[str]:
    """A type as words that an encoder knows: OrgBased_In is "org based in"."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[_/]", " ", type_name).lower().split() or [type_name]
