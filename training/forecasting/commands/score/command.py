"""`stagetune score`: forecasts against the bars that have arrived since."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from stagetune.training.base.errors import InputError
from stagetune.training.base.filesystems import is_url
from stagetune.training.base.redaction import redact
from stagetune.training.forecasting.commands.current import current_bars
from stagetune.training.forecasting.commands.ledger.loading import LedgerRows
from stagetune.training.forecasting.commands.score.drift import shortfalls
from stagetune.training.forecasting.commands.score.report import (
    document_of,
    file_warnings,
    score_page,
    with_head_to_head,
)
from stagetune.training.forecasting.commands.score.result import HeadToHead, Result
from stagetune.training.forecasting.commands.score.sources import Files, count_overruled
from stagetune.training.forecasting.commands.score.survey import Survey
from stagetune.training.forecasting.commands.tables.checks import refuse_jumps
from stagetune.training.forecasting.commands.tables.reading import Sources
from stagetune.training.forecasting.config import forecast_config
from stagetune.training.pipeline.plan import Plan
from stagetune.training.report.archive import Archive
from stagetune.training.report.layout import Page
from stagetune.training.report.page import REPORT_FILE
from stagetune.training.store.ledger import Ledger

GROUPINGS = ("symbol", "step", "month", "volatility")


@dataclass(frozen=True)
class Scored:
    document: dict[str, Any]
    page: Page


def score(plan: Plan, sources: Sources, by: str | None) -> Scored:
    """Scores these tables, or else the ledger, and keeps the report in the store."""
    config = forecast_config(plan.config)
    if by not in (None, *GROUPINGS):
        raise InputError(f"{by!r} is not a grouping", place="by", fix=f"choose {', '.join(GROUPINGS)}")
    ledger = Ledger(plan.store.storage, config.name)
    names = [redact(source) if isinstance(source, str) else "a DataFrame" for source in sources]
    scored = _score_files(plan, ledger, sources, names, by) if sources else _score_ledger(plan, ledger, by)

    asked = {"Forecasts": ", ".join(names) or "those recorded"} | ({"By": by} if by else {})
    page = replace(scored.page, subtitle="Stagetune score", facts={**asked, **scored.page.facts})
    plan.commit()
    question = [list(map(_identity, sources)), by, config.data.model_dump(mode="json")]
    report = Archive(plan.store.storage, config.name).keep("score", question, page) / REPORT_FILE
    return Scored({"name": config.name, **scored.document, "report": str(report)}, page)


def _score_ledger(plan: Plan, ledger: Ledger, by: str | None) -> Scored:
    config = forecast_config(plan.config)
    if not (rows := LedgerRows(config, ledger)).entries:
        raise _nothing_recorded(plan, ledger)
    with current_bars(plan) as bars:
        survey = Survey(bars, config.data.lookbacks[-1])
        for piece in rows.pieces(range(len(rows.entries)), bars):
            survey.add(piece)
        if not survey.census.counts:
            raise _nothing_recorded(plan, ledger)
        refuse_jumps(survey.jumps)
        result = Result.of(survey, by)
        drift = shortfalls(config, rows.entries, bars, result.cards)
    page = score_page(config.name, result)
    page = replace(page, warnings=[*page.warnings, *ledger.problems, *drift])
    return Scored(document_of(result, page), page)


def _score_files(plan: Plan, ledger: Ledger, sources: Sources, names: Sequence[str], by: str | None) -> Scored:
    data = forecast_config(plan.config).data
    files, overruled = Files(sources, names, data), Counter[str]()
    with current_bars(plan) as bars:
        surveys = defaultdict[str, Survey](lambda: Survey(bars, data.lookbacks[-1]))
        for tables in files.by_model(bars, ledger):
            for name, table in tables.items():
                surveys[name].add(table)
                overruled[name] += count_overruled(table)
        refuse_jumps(jump for own in surveys.values() for jump in own.jumps)
        first, *others = surveys
        warnings = list(file_warnings(surveys, overruled))
        compared = HeadToHead(surveys) if others else None
        result = Result.of(surveys[first], by)
    page = score_page(plan.config.name, result, first if compared else "The record")
    page = replace(with_head_to_head(page, compared) if compared else page, warnings=[*page.warnings, *warnings])
    return Scored(document_of(result, page) | ({"tables": compared.document()} if compared else {}), page)


def _nothing_recorded(plan: Plan, ledger: Ledger) -> InputError:
    fix = "name a forecast file, or record one with `stagetune predict CONFIG INPUT --record`"
    return InputError("; ".join(ledger.problems) or "no forecast has been recorded", place=plan.config.name, fix=fix)


def _identity(source: str | pd.DataFrame) -> str | int:
    """A folder that has grown is the same source, so its new report replaces the old."""
    if isinstance(source, pd.DataFrame):
        return int(pd.util.hash_pandas_object(source).sum())
    return redact(source) if is_url(source) else str(Path(source).expanduser().resolve())
