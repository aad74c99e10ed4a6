"""Several tables of forecasts, each against the first, by the gate's paired test on the forecasts that all have."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from stagetune.training.forecasting.commands.ledger.recording import PAIR
from stagetune.training.forecasting.model.quantiles import quantile_columns
from stagetune.training.forecasting.recipe import RECIPE
from stagetune.training.forecasting.scoring.scorecard import Scorecard
from stagetune.training.pipeline.panel import Panel, Table
from stagetune.training.pipeline.scores import Comparison
from stagetune.training.pipeline.wording import Callout, phrase

_NOTHING_SHARED = Comparison(probability=None, detail="No forecast that all the tables have can be scored yet.")


@dataclass(frozen=True)
class Compared:
    tables: list[dict[str, Any]]
    callouts: list[Callout]
    panels: list[Panel]


def compare_tables(tables: Mapping[str, pd.DataFrame]) -> Compared:
    """Of rows with outcomes, by name."""
    first, *others = tables
    cards = _scorecards(tables)
    versus = {name: cards[name].compare("model", "rival") if cards else _NOTHING_SHARED for name in others}
    metrics = {name: cards[name].metrics["model"] if cards else {} for name in tables}
    entries = [
        {
            "name": name,
            "scored": cards[name].forecasts if cards else 0,
            "metrics": metrics[name],
            "versus": versus[name].verdict if name in versus else None,
            "skill": skill_of(versus[name]) if name in versus and cards else None,
        }
        for name in tables
    ]
    callouts = [Callout(each.verdict, f"{name} {phrase(each)} {first}.", each.detail) for name, each in versus.items()]
    if not cards:
        return Compared(entries, callouts, [])
    rows = [
        [metric.label, *(f"{own[key]:{metric.format}}" if key in own else "" for own in metrics.values())]
        for key, metric in RECIPE.metrics.items()
        if key in metrics[first]
    ]
    about = f"On the {cards[first].forecasts:,} forecasts that all of them have. The rest of the page is about {first}."
    meanings = {metric.label: metric.meaning for metric in RECIPE.metrics.values()}
    return Compared(
        entries, callouts, [Panel("The tables", about, Table(["Metric", *tables], rows), meanings=meanings)]
    )


def skill_of(versus: Comparison) -> dict[str, float | None]:
    """The share of the other's loss that is saved, and the ends of its interval."""
    low, high = (0 - versus.interval[1], 0 - versus.interval[0]) if versus.interval else (None, None)
    return {"skill": 0 - (versus.change or 0.0), "low": low, "high": high}


def _scorecards(tables: Mapping[str, pd.DataFrame]) -> dict[str, Scorecard]:
    """With the first as the rival. Empty if they share nothing."""
    indexed = {name: table.set_index([*PAIR, "step"]) for name, table in tables.items()}
    first = next(iter(indexed.values()))
    for table in indexed.values():
        first = first[first.index.isin(table.index)]
    if first.empty:
        return {}
    columns = dict(zip(quantile_columns(), quantile_columns("rival"), strict=True))
    # Each table may be on the scale of its own day's prices, and so is its outcome.
    rival = first.filter(list(columns)).rename(columns=columns).div(first["outcome"], axis=0)
    shared = {name: table.loc[first.index] for name, table in indexed.items()}
    return {name: Scorecard(own.join(rival.mul(own["outcome"], axis=0)).reset_index()) for name, own in shared.items()}
