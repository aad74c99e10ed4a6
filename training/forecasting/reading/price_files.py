"""Which files are price files.

Where a name could be either, the file's start decides: 600519.SH is no shell script, and SOURCE.txt no table.
"""

import re

from stagetune.training.base.errors import InputError
from stagetune.training.files.packing import Readable, first_bytes, plain_name, unpacked
from stagetune.training.forecasting.reading.settings import FIELDS

QLIB_FIELD = re.compile(r"(?P<root>.*/)?features/(?P<symbol>[^/]+)/(?P<field>[^/.]+)\.(?P<size>\w+)\.bin")
QLIB_CALENDAR = re.compile(r"(?P<root>.*/)?calendars/(?P<size>\w+)\.txt")
_NOT_DATA = re.compile(
    r"""
    \.(md|rst|ya?ml|toml|ini|cfg|lock|log|pyc|ipynb|ps1|sql|html?|pdf|docx?|pptx?|png|jpe?g|gif|svg
      |checksum|md5|sha\d*|crc|bak|tmp|part|crdownload|lnk|url|bin|safetensors|npy)$
    | (^|/)(makefile|dockerfile|sha\d*sums|_success|_metadata|_common_metadata)$
    | (^|/)instruments/[^/]+\.txt$
    """,
    re.VERBOSE | re.IGNORECASE,
)

_SELDOM_DATA = re.compile(  # also exchanges, classes of shares and symbols
    r"\.(json|py|r|sh|bat|pt)$|(^|/)(readme|licen[cs]e|copying|changelog|notes|requirements|说明)([._ -][^/]*)?$",
    re.IGNORECASE,
)
_PERHAPS_A_NOTE = re.compile(r"\.(txt|text|nfo)$|(^|/)[^./]+$", re.IGNORECASE)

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


def is_price_file(file: Readable) -> bool:
    """False only for what is known not to be data, so that an unreadable price file is refused and not passed over."""
    if qlib := QLIB_FIELD.fullmatch(file.name):
        return qlib["field"] in (*FIELDS, "money")
    if _NOT_DATA.search(name := plain_name(file.name)):
        return False
    if _SELDOM_DATA.search(name):
        return _starts_like_bars(file)
    return not (_PERHAPS_A_NOTE.search(file.name) and not QLIB_CALENDAR.fullmatch(name) and _is_note(file))


def may_be_a_table(file: Readable) -> bool:
    """For files of covariates, which look nothing like bars."""
    name = plain_name(file.name)
    return not _NOT_DATA.search(name) and (name.lower().endswith(".json") or not _SELDOM_DATA.search(name))


def is_json(start: bytes) -> bool:
    return _JSON.match(_narrow(start)) is not None


def _starts_like_bars(file: Readable, is_packed: bool = False) -> bool:
    try:
        with unpacked(file) as inside:
            if isinstance(inside, list):
                return not is_packed and any(_starts_like_bars(member, is_packed=True) for member in inside[:10])
            start = _narrow(first_bytes(inside, _START))
    except InputError:
        return False
    if is_json(start):
        return _JSON_BARS.search(start) is not None
    lines = start[:2048].splitlines()
    return start.startswith(_TYPED) or 2 * sum(_BAR.match(line) is not None for line in lines) >= max(1, len(lines))


def _is_note(file: Readable) -> bool:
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
