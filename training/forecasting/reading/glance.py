"""What a file's start shows, for a name that could be either: 600519.SH is no shell script, and SOURCE.txt no table."""

import re

from stagetune.training.base.errors import InputError
from stagetune.training.files.packing import Readable, first_bytes, unpacked

_START = 1 << 16
_TYPED = (b"PAR1", b"ARROW1")
_BAR = re.compile(rb"([^,;\t|]{0,40}[,;\t|]){0,4}?[\" ]*\d[\w./: +-]{5,40}\"?([,;\t| ]+\"?-?\d[\d.]*+\"?){4}")
_JSON = re.compile(rb'(?:\s*(?://|#|```).*\n)*\s*(\{\s*["}]|\[\s*[\[{\]]|\[\s*["\d][^\]\n]*\]\s*\n)')
_HIGH = rb'"(?:h|(?:\d\. |bid_?|mid_?)?high(?:_?price)?)"\s*'
_JSON_BARS = re.compile(
    rb"|".join(
        (
            rb"(" + _HIGH + rb"):[^{}]{0,400}\}.{0,400}?\1",  # one record after another
            rb'\A\s*\[\s*\{(?=[^{}]*"(h|[^"]*high[^"]*)"\s*:)(?=[^{}]*"(l|[^"]*low[^"]*)"\s*:)',  # nothing but records
            rb'\[\s*\[([^,\[\]]*,){0,3}\s*"?\d[^,\[\]]{6,40}(,[^,\[\]]*){4}',  # rows
            _HIGH + rb'(:\s*[\[{]\s*"?\d|,.{0,2000}"data"\s*:)',  # a column, or its name
            rb'"(t|time\w*|date\w*)"\s*:\s*\[\s*"?\d{4}',  # a column of times, which may be all there is in sight
        )
    ),
    re.IGNORECASE | re.DOTALL,
)
_NUMBERS = re.compile(rb"(\d[\d.:/-]*+[^\d\n]{1,6}){4}\d")
_NO_NOTE = re.compile(rb"[\x01-\x08]|\A\s*(<|version https:|[\[{])")


def is_json(start: bytes) -> bool:
    return _JSON.match(_narrow(start)) is not None


def starts_like_bars(file: Readable, is_packed: bool = False) -> bool:
    try:
        with unpacked(file) as inside:
            if isinstance(inside, list):
                return not is_packed and any(starts_like_bars(member, is_packed=True) for member in inside[:10])
            start = _narrow(first_bytes(inside, _START))
    except InputError:
        return False
    if is_json(start):
        return _JSON_BARS.search(start) is not None
    lines = start[:2048].splitlines()
    return start.startswith(_TYPED) or 2 * sum(_BAR.match(line) is not None for line in lines) >= max(1, len(lines))


def is_note(file: Readable) -> bool:
    """A short text of sentences, with at most an example or two of a row."""
    if file.size > _START:
        return False
    with file.open() as stream:
        text = _narrow(stream.read(_START))
    lines = [line for line in text.splitlines() if line.strip()]
    rows = sum(_NUMBERS.search(line) is not None and 3 * len(re.findall(rb"\d", line)) > len(line) for line in lines)
    return rows < min(3, len(lines) / 2) and not _NO_NOTE.search(text)


def _narrow(start: bytes) -> bytes:
    """Its ASCII, whether or not it is UTF-16."""
    return start.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")
