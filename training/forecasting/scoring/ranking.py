"""How well a signal ranks: its rank correlation with the returns that followed, across symbols, averaged over dates."""

from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from stagetune.training.forecasting.data.series import Floats, Rows
from stagetune.training.forecasting.scoring.formulas import correlations
from stagetune.training.pipeline.panel import Panel, Table
from stagetune.training.pipeline.scores import Comparison, Study
from stagetune.training.pipeline.significance import FEWEST_BLOCKS, Blocks, chance_ahead, interval
from stagetune.training.pipeline.wording import INTERVAL

RIVALS = {"linear": "Its linear part", "reversal": "Reversal over 5 bars", "momentum": "Momentum over 250 bars"}

HEADLINE_STEP = 5
"""At which a signal is judged, if the horizon reaches so far."""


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


class Ranking(RankIC):
    """The signal's own figures are those at `step`."""

    step: int
    steps: dict[int, RankIC]
    linear: RankIC
    reversal: RankIC
    momentum: RankIC

    def study(self) -> Study:
        if self.is_real:
            headline = "Its signal ranks the symbols better than chance."
        else:
            headline = "There is no evidence that its signal ranks the symbols better than chance."
        detail = (
            f"Rank IC with the return from the next open to step {self.step}: {self} on {self.dates:,} dates. Plain "
            f"reversal has {self.reversal.rank_ic:+.3f}, and momentum {self.momentum.rank_ic:+.3f}."
        )
        verdict = Comparison(probability=self.probability, headline=headline, detail=detail)
        return Study(result=self.model_dump(mode="json") | {"verdict": verdict.verdict}, verdicts=[verdict])

    def panel(self) -> Panel:
        rows = [[f"The signal, at step {step}", str(own)] for step, own in self.steps.items()]
        rows += [[f"{label}, at step {self.step}", str(getattr(self, name))] for name, label in RIVALS.items()]
        text = (
            f"The rank correlation across symbols with the return from the next open, over {self.dates:,} dates, with "
            f"its {INTERVAL}. Costs may well take all that it earns: a back-test shows what is left."
        )
        return Panel("The signal", text, Table(["Ranked by", "Rank IC"], rows), meanings={})
