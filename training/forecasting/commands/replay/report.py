"""A replay's page: `score`'s for all its forecasts, with their skill over time and what each fold did."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from stagetune.training.forecasting.commands.replay.folds import Fold
from stagetune.training.forecasting.commands.score.command import score_table
from stagetune.training.forecasting.commands.tables.reading import read_forecasts
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.forecasting.data.bars import CachedBars
from stagetune.training.forecasting.reading.summary import counted
from stagetune.training.forecasting.scoring.panels import draw_groups
from stagetune.training.pipeline.panel import Panel, Table
from stagetune.training.report.layout import Page


def replay_report(
    config: ForecastConfig, every: str, folds: Sequence[Fold], table: pd.DataFrame, bars: CachedBars
) -> tuple[dict[str, Any], Page]:
    """The scores as JSON, and the page."""
    forecasts = read_forecasts([table], config.data).assign(fold=table["fold"])
    scored = score_table(forecasts, bars, config.data.lookbacks[-1], by="fold")
    panels = [_over_time(panel, scored.document["groups"]) for panel in scored.page.panels]
    panels.sort(key=lambda panel: panel.title not in ("Comparison", "Skill over time"))
    panels.insert(2, _decisions(folds))
    policy = ["warm start" if config.warm_start else "from the start", "gate", *["refit"] * config.promote.refit]
    facts = {
        "Retrained": f"{counted(len(folds), 'time')}, every {every}; {sum(fold.promoted for fold in folds):,} promoted",
        "Policy": ", ".join(policy),
    }
    # The first fold's say what holds for the whole period, such as a pretrained start that may have seen it.
    warnings = [*scored.page.warnings, *(f"As of {folds[0].until}: {warning}" for warning in folds[0].warnings)]
    page = replace(
        scored.page,
        title=f"{config.name}, walk-forward",
        subtitle="Stagetune report · each forecast is by the model that was served at its origin",
        facts={**facts, **scored.page.facts},
        warnings=warnings,
        panels=panels,
    )
    return scored.document | {"warnings": warnings}, page


def _over_time(panel: Panel, groups: list[dict[str, Any]]) -> Panel:
    if panel.title != "Each fold":
        return panel
    numbers = pd.DataFrame(groups).set_index("fold").astype(float).reset_index()
    about = "Skill is the share of a baseline's loss that the forecasts save. Short folds have no interval."
    return replace(panel, title="Skill over time", text=about, png=draw_groups(numbers, "retrained as of"))


def _decisions(folds: Sequence[Fold]) -> Panel:
    rows = [[fold.until, fold.decision, fold.trained_until or "", str(len(fold.warnings) or "")] for fold in folds]
    return Panel("Folds", table=Table(["As of", "The gate", "Served model trained to", "Warnings"], rows))
