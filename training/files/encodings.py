"""Telling which encoding a file was saved in.

Statistical detectors guess wildly on the few accented bytes of a price file's header, so the common encodings are
told apart by rule. Whatever is left is refused, with the detector's guess as a hint.
"""

import codecs
import re

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",  # before UTF-16, whose mark it starts with
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    "\ufeff".encode("gb18030"): "gb18030",
}
_HIGH_RUN = re.compile(rb"[\x80-\xff]+")
_INSIDE_A_WORD = re.compile(rb"(?<=[A-Za-z])[\x80-\xff]{2}(?=[A-Za-z])")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")


def declared_by_start(head: bytes) -> tuple[str | None, int]:
    """The encoding that a file's first bytes give away, if any, and the length of its byte-order mark."""
    for mark, encoding in _MARKS.items():
        if head.startswith(mark):
            return encoding, len(mark)
    even, odd = head[0:2048:2].count(0), head[1:2048:2].count(0)
    if max(even, odd) > len(head[:2048]) / 8 and min(even, odd) < max(even, odd) / 8:
        return "utf-16-be" if even > odd else "utf-16-le", 0
    return None, 0


def recognise(sample: bytes) -> str | None:
    """UTF-8, GB18030 (which holds GBK), Windows-1252 or None, for bytes that are not all ASCII and may end anywhere."""
    as_utf8 = _decoded(sample, "utf-8")
    broken = as_utf8.count("\ufffd") - sample.count("\ufffd".encode())
    if not broken:
        return "utf-8"
    if _looks_chinese(sample):
        return "gb18030"
    if len(_NOT_ASCII.findall(as_utf8)) >= 2 * broken:
        return "utf-8"  # with some damage, which decoding will point at
    runs = [len(run) for run in _HIGH_RUN.findall(sample)]
    western = sum(run for run in runs if run <= 2) >= 0.7 * sum(runs)
    return "cp1252" if western and "\ufffd" not in _decoded(sample, "cp1252") else None


def best_guess(sample: bytes) -> str | None:
    from charset_normalizer import from_bytes

    match = from_bytes(sample.rpartition(b"\n")[0] or sample).best()
    return match.encoding if match else None


def _decoded(sample: bytes, encoding: str) -> str:
    return codecs.getincrementaldecoder(encoding)("replace").decode(sample)


def _looks_chinese(sample: bytes) -> bool:
    characters = _NOT_ASCII.findall(_decoded(sample, "gb18030"))
    if not characters or characters.count("\ufffd") > len(characters) / 100:
        return False
    codes = [character.encode("gb18030") for character in characters[:2000]]
    # Punctuation and the 3,755 everyday characters. Rows A4 and A5 are Japanese kana.
    everyday = [code[0] for code in codes if code[1] >= 0xA1 and (0xA1 <= code[0] <= 0xA3 or 0xB0 <= code[0] <= 0xD7)]
    korean = len(codes) >= 200 and max(everyday, default=0) <= 0xC8  # Hangul fills only the first of the same rows
    return len(everyday) >= 0.7 * len(codes) and len(_INSIDE_A_WORD.findall(sample)) < len(characters) and not korean
