"""Small facts about sentences."""

import re
import unicodedata
from collections.abc import Iterable
from itertools import pairwise
from typing import Literal

Pair = tuple[str, str]
Script = Literal["spaced", "chinese", "unspaced"]

_GAPS = re.compile("[ \t-\r\x1c-\x1f\x85\u2028\u2029]+")  # not the no-break and ideographic spaces, which carry meaning
_HAN = re.compile("[\u3400-\u9fff\uf900-\ufaff]")
_OTHER_UNSPACED = re.compile("[\u0e00-\u0fff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff]")  # Thai to Khmer, and kana
_SENTENCE_END = re.compile(r"""(?<!\w)(\w*)([.!?])["'»«”“’)]* (?=["'»«“„¿¡(]*(\w))|[。！？]+[」』”）]*""")
_ABBREVIATION = re.compile(
    "mr|mrs|ms|dr|prof|st|nr|no|mt|jr|sr|sra|vs|ca|bzw|usw|etc|inc|co|ltd|fr|hr|mme|mlle|gen|capt|rev"
)


def split_sentences(line: str) -> list[str]:
    """Of a tidy line. In doubt it does not cut: not after an initial, a number or an abbreviation."""
    cuts = [0]
    for end in _SENTENCE_END.finditer(line):
        word, mark, following = end.groups()
        may_go_on = mark == "." and (len(word) < 2 or word.isdigit() or _ABBREVIATION.fullmatch(word.lower()))
        if mark is None or not (may_go_on or following.islower() or following.isdigit()):
            cuts.append(end.end())
    return [piece for start, end in pairwise([*cuts, len(line)]) if (piece := line[start:end].strip())]


def tidy(sentence: str) -> str:
    """On one line, with single spaces. Files that were joined together have byte order marks in the middle."""
    return _GAPS.sub(" ", sentence.replace("\ufeff", "")).strip()


def identity(sentence: str) -> str:
    """Equal for sentences that a source tokenizer may be unable to tell apart."""
    return " ".join(unicodedata.normalize("NFKC", sentence).casefold().split())


def script_of(sentences: Iterable[str]) -> Script:
    """Whether the language puts spaces between its words."""
    text = "".join(sentences)
    han, other = len(_HAN.findall(text)), len(_OTHER_UNSPACED.findall(text))
    if han + other <= 0.3 * sum(map(str.isalpha, text)):
        return "spaced"
    return "chinese" if other < 0.1 * han else "unspaced"
