"""Text files, streamed: unpacked, decoded, and with every kind of line end turned into a newline."""

import codecs
import io
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, dropwhile
from typing import IO, Any, TextIO

from stagetune.training.base.errors import InputError
from stagetune.training.files.packing import Readable, open_bytes

LONGEST_LINE = 256 << 20
_BLOCK = 1 << 20
_UNICODE = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be")
# With more to choose from, a lone £ or ü in Windows-1252 is taken for Cyrillic, Thai or Big5.
_ENCODINGS = (*_UNICODE, "gb18030", "cp1252", "shift_jis", "euc_kr")
_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)

_RESAVE = "save the file as UTF-8; for a data file, data.encoding also works"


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
        for block in _transcoded(stream, encoding):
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
    if len(text) < 1 << 16:
        return text.count(b"\n")
    import numpy as np  # many times faster than bytes.count

    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))


@dataclass
class _BadText(Exception):
    cause: str
    fix: str
    before: bytes = b""
    """What precedes it in its block, to count lines in."""


def _transcoded(stream: IO[bytes], encoding: str | None) -> Iterator[bytes]:
    """ASCII needs no decoding and passes through, so the encoding is settled by the first other line, however deep."""
    blocks = iter(partial(stream.read, _BLOCK), b"")
    block = next(blocks, b"")
    encoding = None if block.startswith(_MARKS) else encoding
    is_wide = b"\0" in block[:1024]  # as UTF-16 is, which has no ASCII lines
    while block and block.isascii() and not (encoding or is_wide):
        yield block
        block = next(blocks, b"")
    if not block:
        return
    block += next(blocks, b"")  # that line may end there
    # One line: given many, chardet weighs their digits, and takes prices beside a GBK name for Windows-1252.
    encoding = encoding or _detected(block[:1024] if is_wide else next(dropwhile(bytes.isascii, block.splitlines())))
    try:
        texts = codecs.iterdecode(chain([block], blocks), encoding)
        yield next(texts, "").removeprefix("\ufeff").encode()
        yield from map(str.encode, texts)
    except LookupError:
        raise _BadText(f"there is no encoding {encoding!r}", "use a name such as utf-8, gbk or cp1252") from None
    except UnicodeDecodeError as error:
        cause = f"byte 0x{error.object[error.start]:02X} is not {encoding} text, as the file starts out"
        before = error.object[: error.start].decode(encoding, "replace").encode()
        raise _BadText(cause, f"correct that line, or {_RESAVE}", before) from None
    except UnicodeError as error:
        raise _BadText(str(error), _RESAVE) from None


def _detected(sample: bytes) -> str:
    import chardet

    if encoding := chardet.detect(sample, include_encodings=_ENCODINGS, compat_names=False)["encoding"]:
        return encoding
    fix = "check that it is the right file; if it is, export it as text from the program that wrote it"
    raise _BadText("this is a binary file, not a text file", fix)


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
