"""How one record did, as a page and as JSON, by `validate`'s scorecard."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from stagetune.training.forecasting.commands.ledger.recording import UNCHECKED
from stagetune.training.forecasting.commands.score.comparison import skill_of
from stagetune.training.forecasting.commands.score.status import LEFT_OUT, Arrivals
from stagetune.training.forecasting.data.times import format_time
from stagetune.training.forecasting.reading.summary import counted
from stagetune.training.forecasting.recipe import RECIPE
from stagetune.training.forecasting.scoring.panels import draw_groups, group_table, skill_panels
from stagetune.training.forecasting.scoring.scorecard import Scorecard
from stagetune.training.pipeline.panel import Panel, Table
from stagetune.training.pipeline.wording import Callout, phrase
from stagetune.training.report.layout import Page
from stagetune.training.report.standings import comparison_table

_RIVALS = {"baseline": "a random walk", "volatility": "the volatility model"}
_BREACHES = {"below_01": "Below 1%", "below_05": "Below 5%", "above_95": "Above 95%", "above_99": "Above 99%"}


@dataclass(frozen=True)
class Scored:
    document: dict[str, Any]
    page: Page

    tables: Sequence[Table] = ()
    """What a terminal shows of the page."""


def score_arrivals(arrivals: Arrivals, by: str | None = None, subject: str | None = None) -> Scored:
    counts = arrivals.counts
    facts = {
        name.replace("_", " ").capitalize(): f"{count:,}"
        for name, count in counts.items()
        if count or name in ("scored", "pending")
    }
    document: dict[str, Any] = counts | {
        "metrics": {},
        "versus": {},
        "skill": {},
        "verdict": [],
        "groups": [],
        "tables": [],
    }
    page = Page("Scores", "", warnings=warnings_of(arrivals), facts=facts)
    if (table := arrivals.table).empty:
        waiting = f"{counts['pending']:,} {LEFT_OUT['pending']}." if counts["pending"] else ""
        nothing = Callout("unclear", f"No forecast can be scored{' yet' * bool(waiting)}.", waiting)
        return Scored(document | {"verdict": [nothing.headline]}, replace(page, callouts=[nothing]))

    first, last = table["origin"].min().to_pydatetime(), table["origin"].max().to_pydatetime()
    card = Scorecard(arrivals.with_volatility())
    callouts = [
        Callout(found.verdict, f"{subject or 'The record'} {phrase(found)} {_RIVALS[rival]}.", found.detail)
        for rival, found in card.versus.items()
    ]
    groups = card.by(by) if by else None
    document |= {
        "metrics": card.metrics,
        "versus": {rival: comparison.verdict for rival, comparison in card.versus.items()},
        "skill": {rival: skill_of(found) for rival, found in card.versus.items()},
        "verdict": verdict_of(callouts),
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


def verdict_of(callouts: Sequence[Callout]) -> list[str]:
    return [f"{callout.headline} {callout.detail}".strip() for callout in callouts]


def warnings_of(arrivals: Arrivals) -> list[str]:
    counts, scored = arrivals.counts, arrivals.forecasts[arrivals.forecasts["status"] == "scored"]
    found = [(counts[name], words) for name, words in LEFT_OUT.items() if name != "pending"]
    warnings = [f"Left out {counted(count, 'forecast')} {words}." for count, words in found if count]
    if len(assumed := scored[scored["assumed"]]):
        first = assumed.iloc[0]
        warnings.append(
            f"The last close of {first['symbol']} on {format_time(first['origin'].to_pydatetime())}"
            f"{f' and of {len(assumed) - 1:,} more' * (len(assumed) > 1)} is far from today's bar. That is taken for a "
            "split or dividends since; if the bar was wrong then, remove the forecast."
        )
    if "revision" in scored and (count := (scored["revision"] == UNCHECKED).sum()):
        warnings.append(
            f"The scores include {counted(count, 'forecast')} from an earlier release's `predict --record`, which also "
            "took --raw and other options."
        )
    return warnings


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
