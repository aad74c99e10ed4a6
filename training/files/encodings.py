"""Telling which encoding a file was saved in."""

import codecs
import re

MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",  # before UTF-16, whose mark it starts with
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    "\ufeff".encode("gb18030"): "gb18030",
}
WIDE = ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
NARROW = ("utf-8", "gb18030", "cp1252")
# Offered to the detector so as to be refused by name, or it passes them off as one of the above. Each needs its
# evidence: a few accents, or a word or two of Chinese, fit several of them by chance.
_REFUSED = {
    rb"[\x80-\xff]": ("shift_jis",),
    rb"[\x80-\xff]{4}": ("cp1251", "cp1253", "cp1255", "cp1256"),
    rb"[\x80-\xff]{4}(?:[\0-\x7f]*[\x80-\xff]){8}": ("big5", "euc_jp", "euc_kr", "cp874", "koi8_r"),
}
_FOREIGN_WORD = re.compile(rb"[A-Za-z]{0,20}(?:[\x80-\xff][0-~]?[A-Za-z]*)+")


def detect(sample: bytes, among: tuple[str, ...]) -> str | None:
    import chardet

    name = chardet.detect(sample, include_encodings=among)["encoding"]
    return name and codecs.lookup(name).name


def _is_utf8(text: bytes) -> bool:
    return text.decode(errors="ignore").encode() == text


def narrow_encoding(sample: bytes) -> str | None:
    """Judged by the distinct words that are not ASCII, since rows of numbers would drown a short header."""
    if _is_utf8(sample):
        return "utf-8"
    lines = (line for line in sample.splitlines() if not line.isascii())
    words = dict.fromkeys(word for line in lines for word in _FOREIGN_WORD.findall(line))
    text = b" ".join(words)
    refused = [name for evidence, names in _REFUSED.items() if re.search(evidence, text) for name in names]
    found = detect(text, (*NARROW, *refused))
    # One bad byte makes a detector take UTF-8 for a code page, garbling every accent. Decoding points at the byte.
    return "utf-8" if found != "gb18030" and sum(map(_is_utf8, words)) >= len(words) / 2 else found
