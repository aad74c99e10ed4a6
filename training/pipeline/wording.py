"""The one wording of a comparison and of a time, for reports, pages, the terminal and every command."""

from dataclasses import dataclass
from datetime import datetime, time
from typing import Literal

from stagetune.training.pipeline.scores import VERDICT_CONFIDENCE, Comparison, Verdict

INTERVAL = f"{2 * VERDICT_CONFIDENCE - 1:.0%} interval"
"""It leaves out zero exactly when the verdict is `better` or `worse`."""

_WORDS = {  # between two names, and alone
    "better": ("is better than", "better"),
    "worse": ("is worse than", "worse"),
    "unclear": ("cannot be told apart from", "no clear difference"),
}
_UNTESTED = ("could not be tested against", "not tested")


@dataclass(frozen=True)
class Callout:
    kind: Verdict | Literal["decision"]
    """Its colour."""

    headline: str
    detail: str = ""

    def __str__(self) -> str:
        return f"{self.headline} {self.detail}".strip()


def callout(comparison: Comparison, subject: str, other: str) -> Callout:
    """As in "This model is better than a random walk.", with the evidence."""
    headline = comparison.headline or f"{subject} {phrase(comparison)} {other}."
    return Callout(comparison.verdict, headline, comparison.detail)


def phrase(comparison: Comparison) -> str:
    """What stands between the two models' names in a sentence."""
    if comparison.objections:
        return f"is worse in {' and '.join(comparison.objections)} than"
    return _words(comparison)[0]


def in_brief(comparison: Comparison) -> str:
    """For a table's cell."""
    return _words(comparison)[1]


def in_words(change: float, ends: tuple[float, float] | None = None) -> str:
    words = f"{abs(change):.{1 if abs(change) >= 5e-4 else 2}%} {'lower' if change < 0 else 'higher'}"
    return f"{words} ({INTERVAL}: {in_words(ends[0])} to {in_words(ends[1])})" if ends else words


def format_moment(moment: datetime) -> str:
    """A time as people write it: the start or end of a day, and zero seconds, are left out."""
    if moment.time() in (time.min, time.max) and not moment.tzinfo:
        return moment.date().isoformat()
    return moment.isoformat(" ", "seconds" if moment.second else "minutes")


def _words(comparison: Comparison) -> tuple[str, str]:
    return _WORDS[comparison.verdict] if comparison.is_tested else _UNTESTED
