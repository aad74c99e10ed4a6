"""`stagetune score`: forecasts against the bars that have arrived since."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from stagetune.training.base.errors import InputError
from stagetune.training.base.filesystems import is_url
from stagetune.training.base.redaction import redact
from stagetune.training.forecasting.commands.current import current_bars
from stagetune.training.forecasting.commands.ledger.loading import on_trading_dates, with_cutoffs
from stagetune.training.forecasting.commands.ledger.recording import recorded, with_recorded_basis
from stagetune.training.forecasting.commands.score.breaks import refuse_jumps
from stagetune.training.forecasting.commands.score.comparison import compare_tables
from stagetune.training.forecasting.commands.score.contestants import contestants, count_overruled
from stagetune.training.forecasting.commands.score.drift import broken_promises
from stagetune.training.forecasting.commands.score.report import Scored, score_arrivals, verdict_of, warnings_of
from stagetune.training.forecasting.commands.score.status import Arrivals
from stagetune.training.forecasting.commands.tables.matching import matched
from stagetune.training.forecasting.commands.tables.reading import read_tables
from stagetune.training.forecasting.config import forecast_config
from stagetune.training.forecasting.data.bars import CachedBars
from stagetune.training.forecasting.reading.summary import counted
from stagetune.training.pipeline.plan import Plan
from stagetune.training.pipeline.significance import FEWEST_BLOCKS
from stagetune.training.report.archive import Archive
from stagetune.training.report.page import REPORT_FILE
from stagetune.training.store.ledger import Ledger

GROUPINGS = ("symbol", "step", "month", "volatility")
_TOO_GOOD = 0.2  # it takes a correlation of 0.6 with the returns


def score(plan: Plan, sources: Sequence[str | pd.DataFrame], by: str | None) -> Scored:
    """Scores these tables, or else the ledger, and keeps the report in the store."""
    config = forecast_config(plan.config)
    if by not in (None, *GROUPINGS):
        raise InputError(f"{by!r} is not a grouping", place="by", fix=f"choose {', '.join(GROUPINGS)}")
    ledger = Ledger(plan.store.storage, config.name)
    names = [redact(source) if isinstance(source, str) else "a DataFrame" for source in sources]
    scored = _score_files(plan, ledger, sources, names, by) if sources else _score_ledger(plan, ledger, by)

    subtitle = f"Stagetune score · {', '.join(names) or 'the recorded forecasts'}"
    page = replace(scored.page, title=f"{config.name}: how the forecasts did", subtitle=subtitle)
    plan.commit()
    question = [list(map(_identity, sources)), by, config.data.model_dump(mode="json")]
    report = Archive(plan.store.storage, config.name).keep("score", question, page) / REPORT_FILE
    document = {"name": config.name, **scored.document, "warnings": list(page.warnings), "report": str(report)}
    return Scored(document, page, scored.tables)


def score_table(table: pd.DataFrame, bars: CachedBars, lookback: int, by: str | None = None) -> Scored:
    """For a table with the columns that `read_forecasts` gives. Writes nothing, and refuses nothing."""
    return score_arrivals(Arrivals(table, bars, lookback), by)


def _score_ledger(plan: Plan, ledger: Ledger, by: str | None) -> Scored:
    data = forecast_config(plan.config).data
    if (table := recorded(ledger, ledger.entries())).empty:
        fix = "name a forecast file, or record one with `stagetune predict CONFIG INPUT --record`"
        cause = "; ".join(ledger.problems) or "no forecast has been recorded"
        raise InputError(cause, place=plan.config.name, fix=fix)
    with current_bars(plan) as bars:
        arrivals = Arrivals(with_cutoffs(on_trading_dates(table, bars), plan), bars, data.lookbacks[-1])
        refuse_jumps(arrivals.jumps, bars)
        return _warning(score_arrivals(arrivals, by), broken_promises(ledger, bars, data))


def _score_files(
    plan: Plan, ledger: Ledger, sources: Sequence[str | pd.DataFrame], names: Sequence[str], by: str | None
) -> Scored:
    data, counts = forecast_config(plan.config).data, []
    files: dict[str, pd.DataFrame] = {}
    for number, source in enumerate(sources, 1):
        own = read_tables([source], data)
        files |= {f"{name} ({number})" if name in files else name: table for name, table in own.items()}
        counts.append(len(own))
    with current_bars(plan) as bars:
        table = with_recorded_basis(matched(files, bars), ledger)
        files.clear()  # to free their memory
        tables = contestants(table, list(zip(names, counts, strict=True)))
        arrivals = {name: Arrivals(own, bars, data.lookbacks[-1]) for name, own in tables.items()}
        refuse_jumps(np.unique(np.concatenate([own.jumps for own in arrivals.values()])), bars)
        first, *others = arrivals
        scored = score_arrivals(arrivals[first], by, first if others else None)
    warnings = [f"{name}: {warning}" for name in others for warning in warnings_of(arrivals[name])]
    warnings += [
        f"{name} gives {counted(count, 'forecast')} again with other values, and the first counts. "
        "To compare models, name a file or a folder for each."
        for name, own in tables.items()
        if (count := count_overruled(own))
    ]
    warnings += [
        f"The median of {name} has {gain:.0%} less error than the last close, which is too good to be true of market "
        "prices. Check that it uses no bar after its origin."
        for name, own in arrivals.items()
        if (gain := _gain_of_median(own.table)) > _TOO_GOOD
    ]
    if others:
        compared = compare_tables({name: own.table for name, own in arrivals.items()})
        callouts = [*compared.callouts, *scored.page.callouts]
        scored = Scored(
            scored.document | {"tables": compared.tables, "verdict": verdict_of(callouts)},
            replace(scored.page, callouts=callouts, panels=[*compared.panels, *scored.page.panels]),
            [*(panel.table for panel in compared.panels if panel.table), *scored.tables],
        )
    return _warning(scored, warnings)


def _gain_of_median(table: pd.DataFrame) -> float:
    """0 with so few dates that it could be luck."""
    if table.empty or table["origin"].nunique() < FEWEST_BLOCKS * (table["step"].max() + 1):
        return 0.0
    errors = table[["close_q50", "last_close"]].sub(table["outcome"], axis=0).abs().div(table["last_close"], axis=0)
    ours, still = errors.sum()
    return float(1 - ours / still) if still else 0.0


def _warning(scored: Scored, warnings: Sequence[str]) -> Scored:
    return replace(scored, page=replace(scored.page, warnings=[*scored.page.warnings, *warnings]))


def _identity(source: str | pd.DataFrame) -> str | int:
    """A folder that has grown is the same source, so its new report replaces the old."""
    if isinstance(source, pd.DataFrame):
        return int(pd.util.hash_pandas_object(source).sum())
    return redact(source) if is_url(source) else str(Path(source).expanduser().resolve())
