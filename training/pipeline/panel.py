"""The pieces that recipes contribute to reports and to `inspect`. All text is shown as text, never as markup."""

import io
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ACCENT, SECOND, MUTED, INK = "#2563eb", "#ea580c", "#94a3b8", "#0f172a"
NO_VALUE = "-"
"""In a table of scores, where a contender has none."""

_DPI = 120
_DRAWING = threading.RLock()  # matplotlib's style is global, and the pages draw in threads


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


@dataclass(frozen=True)
class Panel:
    title: str
    text: str = ""
    table: Table | None = None
    png: bytes | None = None

    meanings: Mapping[str, str] | None = None
    """Set for a table of scores, whose numbers are aligned: a line to show under each label that needs one."""

    gist: bool = False
    """Whether a terminal shows its table too."""


@contextmanager
def figure(width: float = 9, height: float = 3.2) -> Iterator["Figure"]:
    """A figure in the product's style. Draw, and call `png`, inside the block."""
    import warnings

    import matplotlib
    from matplotlib.figure import Figure

    style = {
        "text.parse_math": False,  # a symbol such as $A$ stays text
        "font.size": 9,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.edgecolor": MUTED,
        "axes.titlelocation": "left",
        "axes.grid": True,
        "grid.alpha": 0.25,
        "legend.frameon": False,
    }
    with _DRAWING, matplotlib.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield Figure(figsize=(width, height), dpi=_DPI, layout="constrained")


def png(drawing: "Figure") -> bytes:
    buffer = io.BytesIO()
    drawing.savefig(buffer, format="png", dpi=_DPI, metadata={"Software": None})
    return buffer.getvalue()
