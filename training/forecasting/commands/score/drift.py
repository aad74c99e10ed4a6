"""Whether the recent record has become clearly worse than the test split led one to expect.

It is asked again at every tick, so it takes a margin and stronger evidence than a verdict does.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from stagetune.training.forecasting.commands.ledger.loading import track_record
from stagetune.training.forecasting.commands.score.status import Statuses
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.forecasting.data.bars import Bars
from stagetune.training.forecasting.data.series import Floats
from stagetune.training.forecasting.model.targets import CLOSE_TARGET
from stagetune.training.forecasting.scoring.outcomes import column_of, with_baselines
from stagetune.training.forecasting.scoring.scorecard import Scorecard, scorecards
from stagetune.training.pipeline.significance import FEWEST_BLOCKS, compare_losses
from stagetune.training.pipeline.wording import in_words
from stagetune.training.store.ledger import Entry, Ledger

_RECENT_HORIZONS = 30
_CHANCE = 0.01
_LOSS_MARGIN, _BREACH_MARGIN = 0.02, 0.03
_SKILL_MARGIN = 1 / 3  # of a size's skill, which is large, and comes and goes with the market's regime


def drift_warnings(config: ForecastConfig, ledger: Ledger, bars: Bars) -> list[str]:
    """With the ledger's own problems."""
    warning = drift_warning(config, ledger, bars)
    return [*ledger.problems, *filter(None, [warning])]


def drift_warning(config: ForecastConfig, ledger: Ledger, bars: Bars) -> str | None:
    """Each forecast is held to the test scores of the version that made it."""
    if not (tested := [entry for entry in ledger.entries() if "change" in entry.promised]):
        return None
    data = config.data
    # Further back if forecasts are too rare to fill the blocks of a test.
    rare = sorted({entry.last for entry in tested})[-2 * FEWEST_BLOCKS :][0]
    since = min(bars.newest.times[-_RECENT_HORIZONS * data.horizon :][0].item(), rare)
    entries = [entry for entry in ledger.entries() if entry.last >= since]
    table = track_record(config, ledger, entries, bars)
    is_tested = np.array(["change" in entry.promised for entry in entries], bool)
    table = table[(table["origin"] >= since) & is_tested[table["entry"]]]
    if table.empty or (statuses := Statuses(table, bars, data.lookbacks[-1])).table.empty:
        return None
    cards = scorecards(with_baselines(statuses.table, statuses.bars, statuses.lookback))
    if not (found := "; ".join(shortfall for card in cards for shortfall in _shortfalls(card, entries))):
        return None
    return (
        f"The live record is clearly worse than the test promised. Over the last {cards[0].forecasts:,} forecasts, "
        f"{found}. `stagetune score CONFIG --by month` shows since when."
    )


def _shortfalls(card: Scorecard, entries: Sequence[Entry]) -> Iterator[str]:
    target = card.target

    def in_test(metric: str) -> Floats:
        promised = [entry.promised.get(column_of(target, metric), np.nan) for entry in entries]
        by_row: Floats = np.array(promised)[card.table["entry"]]
        return by_row

    def clearly_exceeds(values: Floats, limits: Floats) -> bool:
        """A row whose test promised nothing is no evidence either way."""
        probability = compare_losses(values, np.where(np.isnan(limits), values, limits), card.blocks).probability
        return probability is not None and probability <= _CHANCE

    ours, naive, change = card.rows["model"], card.rows["baseline"]["pinball"], in_test("change")
    leeway = 0 if target is CLOSE_TARGET else _SKILL_MARGIN * np.maximum(-change, 0)
    if clearly_exceeds(ours["pinball"], naive * ((1 + _LOSS_MARGIN) * (1 + change) + leeway)):
        known = ~np.isnan(change)
        losses = ours["pinball"], naive * (1 + change)
        live, test = (in_words(each[known].sum() / naive[known].sum() - 1) for each in losses)
        yield f"the {target.name}'s pinball loss is {live} than the baseline's, and was {test} in the test"
    outside, allowed = 1.0 - ours["coverage_90"], 1 - in_test("coverage_90")
    if clearly_exceeds(outside, np.maximum(0.1, allowed) + _BREACH_MARGIN):
        yield f"{outside.mean():.1%} of {target.name}s left the 90% band, against {np.nanmean(allowed):.1%} in the test"
