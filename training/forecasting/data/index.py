"""What build-buckets leaves behind: the windows' sizes, the splits' periods, and an index of windows."""

from datetime import datetime
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel

from stagetune.training.forecasting.data.times import format_time
from stagetune.training.pipeline.scores import SplitName

_SUMMARY_FILE = "layout.json"


class Period(BaseModel):
    first: datetime
    last: datetime
    bars: int

    windows: dict[int, int]
    """By lookback."""

    def __str__(self) -> str:
        return f"{format_time(self.first)} to {format_time(self.last)}"


class WindowIndex(BaseModel):
    lookbacks: list[int]
    """Those that have training windows, shortest first."""

    horizon: int
    clip: float
    symbols: int

    periods: dict[SplitName, Period]
    """Without "test" when there is no test split."""

    longest_pause: float
    """In seconds, between any two neighbouring times of the last year."""

    @property
    def scored_split(self) -> Literal["test", "validation"]:
        return "test" if "test" in self.periods else "validation"

    def write(self, folder: Path) -> None:
        (folder / _SUMMARY_FILE).write_text(self.model_dump_json(indent=1), encoding="utf-8")

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls.model_validate_json((folder / _SUMMARY_FILE).read_bytes())


def index_file(folder: Path, split: SplitName, lookback: int) -> Path:
    """One row for each unbroken series: the row of its first window's first bar, and how many follow bar by bar."""
    return folder / f"{split}-{lookback}.npy"
