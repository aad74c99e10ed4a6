"""Text files, streamed: unpacked, decoded, and with every kind of line end turned into a newline."""

import codecs
import io
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager, suppress
from typing import IO, Any, TextIO

from stagetune.training.files.encodings import best_guess, declared_by_start, recognise
from stagetune.training.files.packing import Readable, open_bytes
from stagetune.training.pipeline.errors import InputError

LONGEST_LINE = 256 << 20
_BLOCK = 1 << 20
_SAMPLE = 1 << 16
_RESAVE = "save the file as UTF-8"


@contextmanager
def open_text(file: Readable, encoding: str | None = None, longest_line: int | None = LONGEST_LINE) -> Iterator[TextIO]:
    """Lines end at "\\n" only, and a byte-order mark is dropped. Reading raises InputError with the line."""
    with open_bytes(file) as stream, closing(utf8_blocks(stream, file.name, encoding, longest_line)) as blocks:
        yield io.TextIOWrapper(io.BufferedReader(_Joined(blocks)), encoding="utf-8", newline="\n")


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
    stream: IO[bytes], name: str, encoding: str | None = None, longest_line: int | None = LONGEST_LINE
) -> Generator[bytes, None, None]:
    """The text as UTF-8 in blocks that may end anywhere in a line. ASCII passes through untouched."""
    decoder = _Decoder(name, encoding)
    unfinished = 0
    block = decoder.start(stream.read(_BLOCK))
    while True:
        following = stream.read(_BLOCK)
        line = decoder.line
        text = decoder.decode(block, following)
        first_end = text.find(b"\n")
        if longest_line and unfinished + (len(text) if first_end < 0 else first_end) > longest_line:
            raise InputError(
                f"the line is longer than {longest_line >> 20} MB",
                place=f"{name}, line {line}",
                fix="check that this is the right file, and that it has line breaks",
            )
        unfinished = unfinished + len(text) if first_end < 0 else len(text) - text.rfind(b"\n") - 1
        if text:
            yield text
        if not following:
            return
        block = following


def count_lines(text: bytes) -> int:
    if len(text) < _SAMPLE:
        return text.count(b"\n")
    import numpy as np  # many times faster than bytes.count

    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))


class _Decoder:
    """Settles the encoding at the first byte that is not ASCII, however deep in the file that is."""

    def __init__(self, name: str, encoding: str | None) -> None:
        self.line = 1
        self._name = name
        self._encoding = encoding
        self._codec: codecs.IncrementalDecoder | None = None
        self._after_return = False

    def start(self, head: bytes) -> bytes:
        declared, mark = declared_by_start(head)
        if encoding := (declared if mark else self._encoding or declared):
            self._use(encoding)
        elif head.count(0, 0, 1024) > 2:
            raise InputError("this is not a text file", place=self._name, fix="check that it is the right file")
        return head[mark:]

    def decode(self, block: bytes, following: bytes) -> bytes:
        if self._codec is None and not block.isascii():
            self._use(self._recognised(block, following))
        if self._codec is not None:
            try:
                block = self._codec.decode(block, final=not following).encode()
            except UnicodeDecodeError as error:
                before = error.object[: error.start].decode(self._encoding or "utf-8", "replace")
                cause = (
                    f"byte 0x{error.object[error.start]:02X} is not {self._encoding} text, as the rest of the file is"
                )
                raise self._error(before.encode(), cause, f"correct that line, or {_RESAVE}") from None
            except UnicodeError as error:
                raise self._error(b"", str(error), _RESAVE) from None
        block, self._after_return = self._newlines(block), block.endswith(b"\r")
        self.line += count_lines(block)
        return block

    def _newlines(self, text: bytes) -> bytes:
        if self._after_return:
            text = text.removeprefix(b"\n")
        return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text

    def _use(self, encoding: str) -> None:
        try:
            "".encode(encoding)
            self._codec = codecs.getincrementaldecoder(encoding)()
        except LookupError:
            fix = "use a name such as utf-8, gbk or cp1252"
            raise InputError(f"there is no encoding {encoding!r}", place=self._name, fix=fix) from None
        self._encoding = encoding

    def _recognised(self, block: bytes, following: bytes) -> str:
        first = block.decode("ascii", "replace").index("\ufffd")
        start = max(first - 1, 0)
        sample = (block[start:] + following)[:_SAMPLE]
        if encoding := recognise(sample if len(sample) == _SAMPLE else sample + b"\n"):
            return encoding
        guess = best_guess(sample)
        cause = "the text is not UTF-8, UTF-16, GBK or Windows-1252" + (f"; it may be {guess}" if guess else "")
        raise self._error(block[:first], cause, f"{_RESAVE}; for a data file, data.encoding also works")

    def _error(self, before: bytes, cause: str, fix: str) -> InputError:
        return InputError(cause, place=f"{self._name}, line {self.line + count_lines(self._newlines(before))}", fix=fix)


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
