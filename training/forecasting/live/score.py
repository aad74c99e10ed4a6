"""`stagetune score`: forecasts against the bars that have arrived since, by `validate`'s scorecard."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from stagetune.training.forecasting.bars.arrays import Bars
from stagetune.training.forecasting.config import forecast_config
from stagetune.training.forecasting.live.arrivals import LEFT_OUT, arrived
from stagetune.training.forecasting.live.current import current_bars
from stagetune.training.forecasting.live.promise import broken_promises
from stagetune.training.forecasting.live.recording import recorded
from stagetune.training.forecasting.live.tables import read_forecasts
from stagetune.training.forecasting.recipe import RECIPE
from stagetune.training.forecasting.scoring.outcomes import with_outcomes
from stagetune.training.forecasting.scoring.panels import draw_groups, group_table, skill_panels
from stagetune.training.forecasting.scoring.scorecard import Scorecard
from stagetune.training.forecasting.volatility import Volatility
from stagetune.training.forecasting.windows.index import format_time
from stagetune.training.pipeline.errors import InputError
from stagetune.training.pipeline.plan import Plan
from stagetune.training.pipeline.redaction import redact
from stagetune.training.report.archive import Archive
from stagetune.training.report.layout import Callout, Page
from stagetune.training.report.page import REPORT_FILE
from stagetune.training.report.panel import Panel, Table
from stagetune.training.report.standings import comparison_table
from stagetune.training.store.ledger import Ledger

GROUPINGS = ("symbol", "step", "month", "volatility")
_RIVALS = {"baseline": "a random walk", "volatility": "the volatility model"}
_MOST_FITTED_STEPS = 100
_BREACHES = {"below_01": "Below 1%", "below_05": "Below 5%", "above_95": "Above 95%", "above_99": "Above 99%"}


@dataclass(frozen=True)
class Scored:
    document: dict[str, Any]
    page: Page

    tables: Sequence[Table] = ()
    """What a terminal shows of the page."""


def score(plan: Plan, sources: Sequence[str | pd.DataFrame], by: str | None) -> Scored:
    """Scores these tables, or else the ledger, and keeps the report in the store."""
    config = forecast_config(plan.config)
    if by not in (None, *GROUPINGS):
        raise InputError(f"{by!r} is not a grouping", place="by", fix=f"choose {', '.join(GROUPINGS)}")
    ledger = Ledger(plan.store.storage, config.name)
    table = read_forecasts(sources, config.data) if sources else recorded(ledger, ledger.entries())
    if table.empty:
        fix = "name a forecast file, or record one with `stagetune predict CONFIG INPUT --record`"
        raise InputError("; ".join(ledger.problems) or "no forecast has been recorded", place=config.name, fix=fix)
    with current_bars(plan) as bars:
        scored = score_table(table, bars, config.data.lookbacks[-1], by)
        warnings = [*scored.page.warnings, *([] if sources else broken_promises(ledger, bars, config.data))]

    names = [redact(source) if isinstance(source, str) else "a DataFrame" for source in sources]
    subtitle = f"Stagetune score · {', '.join(names) or 'the recorded forecasts'}"
    page = replace(scored.page, title=f"{config.name}: how the forecasts did", subtitle=subtitle, warnings=warnings)
    plan.commit()
    report = Archive(plan.store.storage, config.name).keep("score", [names, by], page) / REPORT_FILE
    document = {"name": config.name, **scored.document, "warnings": warnings, "report": str(report)}
    return Scored(document, page, scored.tables)


def score_table(table: pd.DataFrame, bars: Bars, lookback: int, by: str | None = None) -> Scored:
    """For a table with the columns that `read_forecasts` gives. Writes nothing."""
    table, counts = arrived(table, bars, lookback)
    reasons = {name: f"{counts[name]:,} {words}" for name, words in LEFT_OUT.items() if counts[name]}
    warnings = [f"Of the forecasts, {words}." for name, words in reasons.items() if name != "pending"]
    facts = {
        name.capitalize(): f"{count:,}" for name, count in counts.items() if count or name in ("scored", "pending")
    }
    document: dict[str, Any] = counts | {"metrics": {}, "versus": {}, "skill": {}, "verdict": [], "groups": []}
    page = Page("Scores", "", warnings=warnings, facts=facts)
    if table.empty:
        nothing = Callout("unclear", "No forecast can be scored yet.", f"{'; '.join(reasons.values())}.")
        return Scored(document | {"verdict": [nothing.headline]}, replace(page, callouts=[nothing], warnings=[]))

    first, last = table["origin"].min().to_pydatetime(), table["origin"].max().to_pydatetime()
    volatility = Volatility.fit(bars, min(_MOST_FITTED_STEPS, int(table["step"].max())), until=first)
    card = Scorecard(table := with_outcomes(table, bars, lookback, volatility))
    callouts = _callouts(card)
    groups = card.by(by) if by else None
    document |= {
        "metrics": card.metrics,
        "versus": {rival: comparison.verdict for rival, comparison in card.versus.items()},
        "skill": {rival: _skill(found.change, found.interval) for rival, found in card.versus.items()},
        "verdict": [f"{callout.headline} {callout.detail}" for callout in callouts],
        "groups": [] if groups is None else json.loads(groups.to_json(orient="records", double_precision=15)),
    }
    meanings = {metric.label: metric.meaning for metric in RECIPE.metrics.values()}
    about = f"All three forecast the same bars. The volatility model is fitted on bars up to {format_time(first)}."
    shown = [Panel("Comparison", about, comparison_table(RECIPE, card.metrics), meanings=meanings)]
    shown += _breaches(card, document)
    shown += [] if groups is None else [Panel(f"Each {by}", table=group_table(groups), meanings={})]
    months = groups if groups is not None and by == "month" else card.by("month")
    plots = [Panel("By month", png=draw_groups(months, "month of the origin"))] if len(months) > 1 else []
    facts["Origins"] = f"{format_time(first)} to {format_time(last)}"
    page = replace(page, callouts=callouts, panels=[*shown, *plots, *skill_panels(card)])
    return Scored(document, page, [panel.table for panel in shown if panel.table])


def _callouts(card: Scorecard) -> list[Callout]:
    return [
        Callout(found.verdict, f"The record {found.phrase} {_RIVALS[rival]}.", found.detail)
        for rival, found in card.versus.items()
    ]


def _skill(change: float | None, interval: tuple[float, float] | None) -> Mapping[str, float | None]:
    low, high = (0 - interval[1], 0 - interval[0]) if interval else (None, None)
    return {"skill": 0 - (change or 0.0), "low": low, "high": high}


def _breaches(card: Scorecard, document: dict[str, Any]) -> list[Panel]:
    """Also adds each share's interval to the document's metrics."""
    rows = []
    for name, label in _BREACHES.items():
        if name in card.rows["model"]:
            ends = card.interval_of(name)
            document["metrics"]["model"] |= dict(zip((f"{name}_low", f"{name}_high"), ends or (), strict=False))
            shares = [f"{card.metrics[contender][name]:.1%}" for contender in ("model", *_RIVALS)]
            rows.append([label, shares[0], f"{ends[0]:.1%} to {ends[1]:.1%}" if ends else "too few dates", *shares[1:]])
    table = Table(["Outcomes", "This model", "90% interval", "Baseline", "Volatility model"], rows)
    about = "The share of outcomes beyond each line: 1% or 5% is right."
    return [Panel("Breaches", about, table, meanings={})] if rows else []
