"""How well a signal ranks: its rank correlation with the returns that followed, across symbols, averaged over dates."""

from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from stagetune.training.forecasting.data.series import Floats, Rows
from stagetune.training.forecasting.scoring.formulas import correlations
from stagetune.training.pipeline.scores import Comparison
from stagetune.training.pipeline.significance import FEWEST_BLOCKS, Blocks, chance_ahead, interval


def rank_ics(signal: Floats, returns: Floats, sections: Rows) -> pd.Series:
    """For each cross-section in which enough symbols have both. The index has the sections' numbers."""
    known = np.isfinite(signal) & np.isfinite(returns)
    found = correlations(signal[known], returns[known], sections[known]) if known.any() else None
    return pd.Series([], dtype=float) if found is None else found["rank_ic"]


class RankIC(BaseModel):
    rank_ic: float
    dates: int

    interval: tuple[float, float] | None = None
    """None with too few dates."""

    probability: float | None = None
    """That it is above zero."""

    @classmethod
    def of(cls, by_date: pd.Series, reach: int) -> Self:
        """`by_date` is not empty. Its index has places in the calendar, and a return spans `reach` of them."""
        found = cls(rank_ic=by_date.mean(), dates=len(by_date))
        if (blocks := Blocks(by_date.index.to_numpy(), reach)).count >= FEWEST_BLOCKS:
            draws = blocks.ratios(by_date.to_numpy(), np.ones(len(by_date)))
            found.interval, found.probability = interval(draws), chance_ahead(draws)
        return found

    @property
    def is_real(self) -> bool:
        return Comparison(probability=self.probability, detail="").verdict == "better"

    def __str__(self) -> str:
        ends = "{:+.3f} to {:+.3f}".format(*self.interval) if self.interval else "too few dates for an interval"
        return f"{self.rank_ic:+.3f} ({ends})"
