"""Whether a file starts like price bars, for a name that could be either: 600519.SH is no shell script."""

import re

from stagetune.training.files.packing import Readable, first_bytes, unpacked
from stagetune.training.pipeline.errors import InputError

_TYPED = (b"PAR1", b"ARROW1")
_BAR = re.compile(rb"([^,;\t|]{0,40}[,;\t|]){0,4}?[\" ]*\d[\w./: +-]{5,40}\"?([,;\t| ]+\"?-?\d[\d.]*+\"?){4}")
_JSON_BARS = re.compile(
    rb"""\s*\[\s*\[\s*"?\d[^,\[\]]{7,40}(,[^,\[\]]*){4}
       | \s*\[\s*\{(?=[^{}]*"(h|[^"]*high[^"]*)"\s*:)(?=[^{}]*"(l|[^"]*low[^"]*)"\s*:)""",
    re.VERBOSE | re.IGNORECASE,
)


def is_json_of_bars(start: bytes) -> bool:
    """A list of rows, as ccxt returns, or of records."""
    return _JSON_BARS.match(start.replace(b"\0", b"").lstrip(b"\xef\xbb\xbf\xff\xfe")) is not None


def starts_like_bars(file: Readable, is_packed: bool = False) -> bool:
    try:
        with unpacked(file) as inside:
            if isinstance(inside, list):
                return not is_packed and any(starts_like_bars(member, is_packed=True) for member in inside[:10])
            start = first_bytes(inside, 2048)
    except InputError:
        return False
    lines = start.replace(b"\0", b"").splitlines()
    return (
        start.startswith(_TYPED)
        or is_json_of_bars(start)
        or 2 * sum(_BAR.match(line) is not None for line in lines) >= max(1, len(lines))
    )
