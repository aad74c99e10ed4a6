"""Whether the recent record has become clearly worse than the test split led one to expect.

It is asked again at every tick, so it takes a margin and stronger evidence than a verdict does.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path

import numpy as np

from stagetune.training.forecasting.commands.score.totals import Totals
from stagetune.training.forecasting.commands.score.track import Track
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.forecasting.data.bars import Bars
from stagetune.training.forecasting.data.series import Floats
from stagetune.training.forecasting.model.targets import CLOSE_TARGET
from stagetune.training.forecasting.scoring.outcomes import column_of
from stagetune.training.pipeline.significance import FEWEST_BLOCKS, compare_losses
from stagetune.training.pipeline.wording import in_words
from stagetune.training.store.ledger import Entry, Ledger

_RECENT_HORIZONS = 30
_CHANCE = 0.01
_LOSS_MARGIN, _BREACH_MARGIN = 0.02, 0.03
_SKILL_MARGIN = 1 / 3  # of a size's skill, which is large, and comes and goes with the market's regime


def drift_warning(config: ForecastConfig, ledger: Ledger, bars: Bars, cache: Path) -> str | None:
    if (since := _recent(config, entries := ledger.entries(), bars)) is None:
        return None
    return next(iter(shortfalls(config, entries, bars, Track(config, ledger, bars, cache).cards(since=since))), None)


def shortfalls(config: ForecastConfig, entries: Sequence[Entry], bars: Bars, cards: Sequence[Totals]) -> list[str]:
    """A warning, or none. Each recent forecast is held to the test scores of the version that made it."""
    promises = {entry.version: entry.promised for entry in entries if "change" in entry.promised}
    since = _recent(config, entries, bars) or datetime.max
    cards = [
        card.where(is_kept)
        for card in cards
        if (is_kept := (card.table["origin"] >= since) & card.table["version"].isin(promises)).any()
    ]
    if not (found := "; ".join(shortfall for card in cards for shortfall in _shortfalls(card, promises))):
        return []
    return [
        f"The live record is clearly worse than the test promised. Over the last {cards[0].forecasts:,} forecasts, "
        f"{found}. `stagetune score CONFIG --by month` shows since when."
    ]


def _recent(config: ForecastConfig, entries: Sequence[Entry], bars: Bars) -> datetime | None:
    """From when. Further back if forecasts are too rare to fill the blocks of a test, and None if none has a test."""
    if not (tested := sorted({entry.last for entry in entries if "change" in entry.promised})):
        return None
    usual: datetime = bars.newest.times[-_RECENT_HORIZONS * config.data.horizon :][0].item()
    return min(usual, tested[-2 * FEWEST_BLOCKS :][0])


def _shortfalls(card: Totals, promises: Mapping[int, Mapping[str, float]]) -> Iterator[str]:
    target, sizes = card.target, card.sizes

    def in_test(metric: str) -> Floats:
        promised = {version: own.get(column_of(target, metric), np.nan) for version, own in promises.items()}
        by_cell: Floats = card.table["version"].map(promised).to_numpy(np.float64)
        return by_cell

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
    outside, allowed = sizes - ours["coverage_90"], 1 - in_test("coverage_90")
    if clearly_exceeds(outside, sizes * (np.maximum(0.1, allowed) + _BREACH_MARGIN)):
        live, test = (f"{share:.1%}" for share in (outside.sum() / sizes.sum(), np.nanmean(allowed)))
        yield f"{live} of {target.name}s left the 90% band, against {test} in the test"
