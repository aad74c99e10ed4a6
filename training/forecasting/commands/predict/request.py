"""How many paths a forecast gets, and whether it is within the limits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.data.series import Series
from stagetune.training.forecasting.data.times import Times
from stagetune.training.forecasting.limits import LONGEST_HORIZON, MOST_BARS_IN_ALL, MOST_ROWS, too_many_bars
from stagetune.training.forecasting.model.paths import SAMPLED_PATHS


@dataclass(frozen=True)
class Request:
    symbols: int
    steps: int
    keeps_paths: bool

    @classmethod
    def of(cls, given: Sequence[Series], at: Times | None, horizons: tuple[int | None, int], keeps_paths: bool) -> Self:
        """`horizons` are the one asked for and the default."""
        if not given:
            raise InputError("no symbol has two bars to forecast from", fix="give a longer history")
        # A whole calendar sets no horizon.
        listed = len(at) if at is not None and all(at[0] > series.times[-1] for series in given) else None
        if (steps := horizons[0] or listed or horizons[1]) > LONGEST_HORIZON:
            cause = f"it lists {steps:,} times, and the limit of the horizon is {LONGEST_HORIZON:,}"
            raise InputError(cause, place="at", fix="list fewer, or give a horizon")
        return cls(len(given), steps, keeps_paths)

    def paths(self, asked: int | None, default: int) -> int:
        """The default gives way to the limits, down to SAMPLED_PATHS."""
        room = (MOST_ROWS if self.keeps_paths else MOST_BARS_IN_ALL) // (self.symbols * self.steps)
        paths = asked or min(default, max(room, SAMPLED_PATHS))
        each = {"paths": paths, "horizon": self.steps}
        in_all = {"symbols": self.symbols, **each}
        rows = in_all if self.keeps_paths else {"symbols": self.symbols, "horizon": self.steps}
        if problem := too_many_bars(each) or too_many_bars(rows, MOST_ROWS) or too_many_bars(in_all, MOST_BARS_IN_ALL):
            raise InputError(problem, place="predict", fix="lower one of them")
        return paths
