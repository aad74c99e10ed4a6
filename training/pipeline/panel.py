"""The pieces that recipes contribute to reports and to `inspect`. All text is shown as text, never as markup."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ACCENT, SECOND, MUTED, INK = "#2563eb", "#ea580c", "#94a3b8", "#0f172a"
_DPI = 120
_MARGIN = 4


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


class Picture(bytes):
    """A PNG that knows where its parts are, so that a narrow screen can show them one under another."""

    parts: list[list[int]]
    """The left, top, width and height of each legend entry, plot and shared label."""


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
    with matplotlib.rc_context(style), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield Figure(figsize=(width, height), dpi=_DPI, layout="constrained")


def png(drawing: "Figure") -> bytes:
    from matplotlib.transforms import Bbox

    buffer = io.BytesIO()
    drawing.savefig(buffer, format="png", dpi=_DPI, metadata={"Software": None})
    picture = Picture(buffer.getvalue())
    entries = [pair for legend in drawing.legends for pair in zip(legend.legend_handles, legend.texts, strict=True)]
    boxes = [Bbox.union([part.get_window_extent() for part in entry if part]) for entry in entries]
    boxes += filter(None, (part.get_tightbbox() for part in [*drawing.axes, *drawing.texts]))
    padded, top = (box.padded(_MARGIN) for box in boxes), drawing.bbox.height
    picture.parts = [[round(size) for size in (box.x0, top - box.y1, box.width, box.height)] for box in padded]
    return picture
