"""The pieces that recipes contribute to reports and to `inspect`. All text is shown as text, never as markup."""

import io
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

ACCENT, SECOND, MUTED, INK = "#2563eb", "#ea580c", "#94a3b8", "#0f172a"
NO_VALUE = "-"
"""In a table of scores, where a contender has none."""

PLOT_WIDTH = 3.8
"""In inches. It can be read on a phone, and a wider page has several side by side."""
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
    png: bytes | Sequence[bytes] | None = None

    meanings: Mapping[str, str] | None = None
    """Set for a table of scores, whose numbers are aligned: a line to show under each label that needs one."""

    gist: bool = False
    """Whether a terminal shows its table too."""

    @property
    def pictures(self) -> Sequence[bytes]:
        return [self.png] if isinstance(self.png, bytes) else self.png or []


@contextmanager
def figure(width: float = PLOT_WIDTH, height: float = 2.7) -> Iterator["Figure"]:
    """A figure in the product's style. Draw inside the block."""
    import matplotlib

    style = {
        "font.family": ["DejaVu Sans", _east_asian_font()],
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
    with _DRAWING, matplotlib.rc_context(style):  # type: ignore[arg-type]
        yield _figure_type()(figsize=(width, height), dpi=_DPI, layout="constrained")


@cache
def _east_asian_font() -> str:
    """Noto's Japanese edition has the Chinese and Korean glyphs too. A server seldom has such a font of its own."""
    from importlib.resources import files

    from matplotlib.font_manager import fontManager

    fontManager.addfont(str(files("noto_cjk_sans_jp_regular") / "NotoSansCJKjp-Regular.otf"))
    return "Noto Sans CJK JP"


@cache
def _figure_type() -> "type[Figure]":
    from matplotlib.figure import Figure

    class Plot(Figure):
        def _repr_png_(self) -> bytes:  # a notebook would show it only once pyplot had been used
            return png(self)

    return Plot


def picture(drawing: "Figure", kind: str) -> bytes:
    """As a file of that kind, such as "svg"."""
    buffer = io.BytesIO()
    with _DRAWING, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        drawing.savefig(buffer, format=kind, dpi=_DPI, metadata={"Software": None} if kind == "png" else None)
    return buffer.getvalue()


def png(drawing: "Figure") -> bytes:
    return picture(drawing, "png")


def over_time(axes: "Axes", title: str) -> None:
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=3, maxticks=6))
    axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    axes.set_title(title)


def in_percent(*plots: "Axes") -> None:
    from matplotlib.ticker import PercentFormatter

    for axes in plots:
        axes.yaxis.set_major_formatter(PercentFormatter(1))
