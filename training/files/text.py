"""Text files, streamed: unpacked, decoded, and with every kind of line end turned into a newline."""

import codecs
import io
import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, Any, TextIO

from stagetune.training.files.encodings import MARKS, NARROW, WIDE, detect, narrow_encoding
from stagetune.training.files.packing import Readable, open_bytes
from stagetune.training.pipeline.errors import InputError

LONGEST_LINE = 256 << 20
_BLOCK = 1 << 20
_SAMPLE = 1 << 16
_NOT_TEXT = re.compile("[\x01-\x08\x0e-\x19\x1c-\x1e\ue000-\uf7ff\ufffd]")
_RESAVE = "save the file as UTF-8"


@contextmanager
def open_text(
    file: Readable, encoding: str | None = None, longest_line: int | None = LONGEST_LINE, *, keep_ends: bool = False
) -> Iterator[TextIO]:
    """A line ends at LF, CRLF or CR, and a byte-order mark is dropped. Reading raises InputError with the line."""
    with open_bytes(file) as stream:
        blocks = utf8_blocks(stream, file.name, encoding, longest_line, keep_ends=keep_ends)
        yield io.TextIOWrapper(io.BufferedReader(_Joined(blocks)), encoding="utf-8", newline="" if keep_ends else "\n")


def encoding_if_needed(file: Readable, encoding: str | None) -> str | None:
    """For `predict`, whose input need not be saved the way the training files were: valid UTF-8 is read as that."""
    if encoding is None:
        return None
    decoder = codecs.getincrementaldecoder("utf-8")()
    with open_bytes(file) as stream, suppress(UnicodeDecodeError):
        while block := stream.read(_BLOCK):
            decoder.decode(block)
        decoder.decode(b"", final=True)
        return None
    return encoding


def utf8_blocks(
    stream: IO[bytes],
    name: str,
    encoding: str | None = None,
    longest_line: int | None = LONGEST_LINE,
    *,
    keep_ends: bool = False,
) -> Generator[bytes, None, None]:
    """The text as UTF-8 in blocks that may end anywhere in a line."""
    line, unfinished, after_return = 1, 0, False
    try:
        for block in _transcoded(stream, name, encoding):
            text = block.removeprefix(b"\n") if after_return else block
            text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text
            first_end = text.find(b"\n")
            if longest_line and unfinished + (len(text) if first_end < 0 else first_end) > longest_line:
                cause = f"the line is longer than {longest_line >> 20} MB"
                raise _BadText(cause, "check that this is the right file, and that it has line breaks")
            unfinished = unfinished + len(text) if first_end < 0 else len(text) - text.rfind(b"\n") - 1
            line, after_return = line + count_lines(text), block.endswith(b"\r")
            if wanted := block if keep_ends else text:
                yield wanted
    except _BadText as error:
        before = error.before.removeprefix(b"\n") if after_return else error.before
        line += len((before + b".").splitlines()) - 1
        raise InputError(error.cause, place=f"{name}, line {line}", fix=error.fix) from None


def count_lines(text: bytes) -> int:
    if len(text) < _SAMPLE:
        return text.count(b"\n")
    import numpy as np  # many times faster than bytes.count

    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))


@dataclass
class _BadText(Exception):
    cause: str
    fix: str
    before: bytes = b""
    """What precedes it in its block, to count lines in."""


def _transcoded(stream: IO[bytes], name: str, encoding: str | None) -> Iterator[bytes]:
    """ASCII passes through untouched. The encoding is settled at the first other byte, however deep that is."""
    block = stream.read(_BLOCK)
    mark = next(filter(block.startswith, MARKS), b"")
    encoding = MARKS[mark] if mark else _encoding_at_start(block, name, encoding)
    block = block[len(mark) :]
    while not encoding and block.isascii() and block:
        yield block
        block = stream.read(_BLOCK)
    following = stream.read(_BLOCK)
    encoding = encoding or _encoding_of(block, following)
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        while block:
            yield decoder.decode(block, final=not following).encode()
            block, following = following, stream.read(_BLOCK)
    except UnicodeDecodeError as error:
        cause = f"byte 0x{error.object[error.start]:02X} is not {encoding} text, as the rest of the file is"
        before = error.object[: error.start].decode(encoding, "replace").encode()
        raise _BadText(cause, f"correct that line, or {_RESAVE}", before) from None
    except UnicodeError as error:
        raise _BadText(str(error), _RESAVE) from None


def _encoding_at_start(head: bytes, name: str, named: str | None) -> str | None:
    if not named and head.count(0, 0, 1024) > 2:
        wide = detect(head[:_SAMPLE], WIDE)
        if wide not in WIDE or _is_binary(head, wide):
            raise _binary(name)
        return wide
    if not named and not head[:1024].isascii() and _is_binary(head, "latin-1"):
        raise _binary(name)
    try:
        "".encode(named or "utf-8")
    except LookupError:
        fix = "use a name such as utf-8, gbk or cp1252"
        raise InputError(f"there is no encoding {named!r}", place=name, fix=fix) from None
    return named


def _is_binary(head: bytes, encoding: str) -> bool:
    """Text may have a stray control character, but not one in every fifty."""
    start = head[:1024].decode(encoding, "replace")
    return len(_NOT_TEXT.findall(start)) > 2 + len(start) / 50


def _binary(name: str) -> InputError:
    fix = "check that it is the right file; if it is, export it as text from the program that wrote it"
    return InputError("this is a binary file, not a text file", place=name, fix=fix)


def _encoding_of(block: bytes, following: bytes) -> str:
    before = block.decode("ascii", "replace").partition("\ufffd")[0].encode()
    sample = (block[max(len(before) - 20, 0) :] + following)[:_SAMPLE]
    if len(sample) == _SAMPLE:  # ends with a whole character, if it is UTF-8; the detector allows for the others
        sample = sample.rstrip(bytes(range(0x80, 0xC0)))[:-1]
    if (found := narrow_encoding(sample)) and found in NARROW:
        return found
    cause = "the text is not UTF-8, UTF-16, GBK or Windows-1252" + (f"; it may be {found}" if found else "")
    raise _BadText(cause, f"{_RESAVE}; for a data file, data.encoding also works", before)


class _Joined(io.RawIOBase):
    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks = blocks
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._rest = self._rest or memoryview(next(self._blocks, b""))
        count = min(len(buffer), len(self._rest))
        buffer[:count], self._rest = self._rest[:count], self._rest[count:]
        return count
