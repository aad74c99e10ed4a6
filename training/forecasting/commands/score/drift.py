"""Whether the recent record has become clearly worse than the test split promised.

It is asked again at every tick, so it takes a margin and stronger evidence than a verdict does.
"""

import numpy as np

from stagetune.training.forecasting.commands.ledger.loading import on_trading_dates
from stagetune.training.forecasting.commands.ledger.recording import recorded
from stagetune.training.forecasting.commands.score.status import Arrivals, newest_times
from stagetune.training.forecasting.config import DataSettings
from stagetune.training.forecasting.data.bars import CachedBars
from stagetune.training.forecasting.scoring.scorecard import Scorecard
from stagetune.training.pipeline.significance import FEWEST_BLOCKS, compare_losses
from stagetune.training.store.ledger import Ledger

_RECENT_HORIZONS = 30
_CHANCE = 0.01
_LOSS_MARGIN, _BREACH_MARGIN = 0.02, 0.03


def broken_promises(ledger: Ledger, bars: CachedBars, data: DataSettings) -> list[str]:
    """Each forecast is held to the test scores of the version that made it."""
    entries = [entry for entry in ledger.entries() if "change" in entry.promised]
    if not entries:
        return ledger.problems
    # Further back if forecasts are too rare to fill the blocks of a test.
    rare = sorted({entry.last for entry in entries})[-2 * FEWEST_BLOCKS :][0]
    since = min(newest_times(bars)[-_RECENT_HORIZONS * data.horizon :][0].item(), rare)
    entries = [entry for entry in ledger.entries() if entry.last >= since]
    table = recorded(ledger, entries)
    has_promise = np.array(["change" in entry.promised for entry in entries], bool)
    table = table[(table["origin"] >= since) & has_promise[table["entry"]]]
    if table.empty or (table := Arrivals(on_trading_dates(table, bars), bars, data.lookbacks[-1]).table).empty:
        return ledger.problems

    card = Scorecard(table)
    ours, walk = card.rows["model"], card.rows["baseline"]["pinball"]

    def promised(metric: str) -> np.ndarray:
        by_row: np.ndarray = np.array([entry.promised.get(metric, np.nan) for entry in entries])[table["entry"]]
        return by_row

    def clearly_exceeds(values: np.ndarray, limits: np.ndarray) -> bool:
        probability = compare_losses(values, limits, card.blocks).probability
        return probability is not None and probability <= _CHANCE

    found = []
    expected = walk * (1 + promised("change"))
    if clearly_exceeds(ours["pinball"], (1 + _LOSS_MARGIN) * expected):
        live, test = (losses.sum() / walk.sum() - 1 for losses in (ours["pinball"], expected))
        found.append(f"the pinball loss is {live:+.1%} against a random walk's, and was {test:+.1%} on the test split")
    outside, allowed = 1.0 - ours["coverage_90"], 1 - promised("coverage_90")
    if clearly_exceeds(outside, np.maximum(0.1, allowed) + _BREACH_MARGIN):
        found.append(f"{outside.mean():.1%} of outcomes left the 90% band, against {allowed.mean():.1%} in the test")
    warning = (
        f"The live record is clearly worse than the test promised. Over the last {card.forecasts:,} forecasts, "
        f"{'; '.join(found)}. `stagetune score CONFIG --by month` shows since when."
    )
    return ledger.problems + ([warning] if found else [])
