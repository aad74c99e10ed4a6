"""A replay's page: `score`'s for all its forecasts, with their skill over time and what each fold did."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from stagetune.training.forecasting.commands.replay.folds import Fold
from stagetune.training.forecasting.commands.score.report import document_of, score_page
from stagetune.training.forecasting.commands.score.result import Result
from stagetune.training.forecasting.commands.score.survey import Survey
from stagetune.training.forecasting.commands.score.totals import Totals
from stagetune.training.forecasting.commands.tables import PAIR
from stagetune.training.forecasting.commands.tables.reading import read_tables
from stagetune.training.forecasting.commands.tables.spill import Spill
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.forecasting.data.bars import Bars
from stagetune.training.forecasting.model.targets import CLOSE_TARGET
from stagetune.training.forecasting.reading.summary import counted
from stagetune.training.forecasting.scoring.panels import draw_groups, group_table, titled
from stagetune.training.pipeline.panel import Panel, Table
from stagetune.training.report.layout import Page


def replay_report(
    config: ForecastConfig, every: str, folds: Sequence[Fold], table: pd.DataFrame, bars: Bars
) -> tuple[dict[str, Any], Page]:
    """The scores as JSON, and the page."""
    spill, survey = Spill(PAIR), Survey(bars, config.data.lookbacks[-1])
    for fold, rows in table.groupby("fold"):
        for forecasts in read_tables([rows], config.data).values():
            spill.add(forecasts.assign(fold=fold))
    for piece in spill:
        survey.add(piece)
    result = Result.of(survey, by="fold")
    over_time = [_over_time(card, groups) for card, groups in result.groups.items()]
    page = score_page(config.name, result, featured=[*over_time, _decisions(folds)])
    policy = ["warm start" if config.warm_start else "from the start", "gate", *["refit"] * config.promote.refit]
    facts = {
        "Retrained": f"{counted(len(folds), 'time')}, every {every}; {sum(fold.promoted for fold in folds):,} promoted",
        "Policy": ", ".join(policy),
    }
    # The first fold's say what holds for the whole period, such as a pretrained start that may have seen it.
    warnings = [*page.warnings, *(f"As of {folds[0].until}: {warning}" for warning in folds[0].warnings)]
    page = replace(
        page,
        title=f"{config.name}, walk-forward",
        subtitle="Stagetune report · each forecast is by the model that was served at its origin",
        facts={**facts, **page.facts},
        warnings=warnings,
    )
    return document_of(result, page), page


def _over_time(card: Totals, groups: pd.DataFrame) -> Panel:
    about = "Skill is the share of a baseline's loss that the forecasts save. Short folds have no interval."
    table, picture = group_table(card, groups), draw_groups(card, groups, "retrained as of")
    is_gist = card.target is CLOSE_TARGET
    return Panel(titled(card.target, "Skill over time"), about, table, picture, meanings={}, gist=is_gist)


def _decisions(folds: Sequence[Fold]) -> Panel:
    rows = [[fold.until, fold.decision, fold.trained_until or "", str(len(fold.warnings) or "")] for fold in folds]
    return Panel("Folds", table=Table(["As of", "The gate", "Served model trained to", "Warnings"], rows))
