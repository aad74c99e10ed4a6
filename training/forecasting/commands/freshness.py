"""How far the served model is behind the data. Its age is measured on the bars, never by the clock."""

from datetime import datetime
from pathlib import Path

from stagetune.training.base.moments import bare, is_before
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.forecasting.data.bars import CachedBars
from stagetune.training.forecasting.data.index import WindowIndex
from stagetune.training.forecasting.data.spacing import stale_warning
from stagetune.training.forecasting.data.times import format_time
from stagetune.training.forecasting.folder import load_card
from stagetune.training.forecasting.model.lineage import Lineage
from stagetune.training.pipeline.alerts import STALE, WORSE
from stagetune.training.pipeline.parts import Finished, Freshness
from stagetune.training.store.ledger import Ledger


def freshness(run: Finished[ForecastConfig], served: Path) -> Freshness:
    lineage = load_card(served).lineage
    index = WindowIndex.read(run.folder("build-buckets"))
    newest = max(period.last for period in index.periods.values())
    warnings = age_warnings(lineage, newest, run.config.promote.max_age)
    concerns = {} if run.config.data.until else {STALE: stale_warning(bare(newest), index.longest_pause)}
    if (ledger := Ledger(run.store.storage, run.config.name)).entries():
        from stagetune.training.forecasting.commands.score.drift import drift_warning  # brings pandas

        bars, cache = CachedBars(run.folder("cache-data")), run.store.cache_of(run.config.name)
        concerns[WORSE] = drift_warning(run.config, ledger, bars, cache)
        warnings += filter(None, [*ledger.problems, concerns[WORSE]])
    return Freshness(lineage.trained_until, warnings, concerns)


def age_warnings(lineage: Lineage, newest: datetime, max_age: str | None) -> list[str]:
    """A pretrained model that never trained here is as old as its calibration."""
    learnt = lineage.trained_until or lineage.used_until
    if not max_age or not learnt:
        return []
    from stagetune.training.forecasting.data.spans import span_before  # brings pandas

    if not is_before(learnt, span_before(newest, max_age)):
        return []
    return [
        f"The served model has learnt from nothing after {format_time(learnt)}, and the bars reach "
        f"{format_time(newest)}: that is over promote.max_age ({max_age}). A run that refits renews it."
    ]
