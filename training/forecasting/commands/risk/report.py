"""The page of `stagetune risk`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

import pandas as pd

from stagetune.training.forecasting.commands.risk.outlook import Outlook
from stagetune.training.forecasting.data.histories import evenly
from stagetune.training.forecasting.data.times import format_time
from stagetune.training.forecasting.scoring.breaches import Record
from stagetune.training.pipeline.panel import Panel, Table
from stagetune.training.pipeline.wording import Callout, callout
from stagetune.training.report.layout import Page

RECORD_FILE = "record.csv"
_MOST_ROWS, _NAMED = 20, 10
_MOST_LEVERAGE = 10


@dataclass(frozen=True)
class Findings:
    name: str
    version: int | None
    origin: datetime
    level: float
    weights: Mapping[str, float]
    outlook: Outlook
    record: Record | None
    table: pd.DataFrame | None
    warnings: Sequence[str]

    @property
    def gross(self) -> float:
        return sum(map(abs, self.weights.values()))


def risk_page(found: Findings) -> Page:
    outlook, level = found.outlook, f"{100 * found.level:g}%"
    headline = f"The {level} value at risk of the next bar is {outlook.var[0]:.2%}."
    callouts = [Callout("decision", headline, f"A loss beyond it is {outlook.es[0]:.2%} on average.")]
    panels = [_steps(outlook, level), _positions(found)]
    facts = {
        "From the bar of": format_time(found.origin),
        "Version": str(found.version),
        "Positions": f"{len(found.weights):,}",
        "Exposure": f"{found.gross:.1%} gross, {sum(found.weights.values()):.1%} net",
    }
    if found.record and found.table is not None:
        callouts.append(callout(found.record.verdict("In the replay, the"), "", ""))
        panels.append(found.record.panel("The replay", found.table))
        facts["Replayed"] = " to ".join(
            format_time(found.table["timestamp"].iloc[end].to_pydatetime()) for end in (0, -1)
        )
    files = {RECORD_FILE: "each step's loss, and its values at risk"} if found.record else {}
    warnings = [*_warnings(found), *found.warnings]
    return Page(f"{found.name}, a portfolio's risk", "Stagetune report", callouts, warnings, facts, panels, files=files)


def _steps(outlook: Outlook, level: str) -> Panel:
    rows = [
        [str(step + 1), *(f"{values[step]:.2%}" for values in (outlook.var, outlook.es, outlook.volatility))]
        for step in evenly(len(outlook.var), _MOST_ROWS)
    ]
    table = Table(["Bars ahead", f"Value at risk, {level}", "Expected shortfall", "Volatility"], rows)
    return Panel("Risk by step", "Of the return since the last close, with no trades.", table, meanings={}, gist=True)


def _positions(found: Findings) -> Panel:
    first, last = (found.outlook.contributions(step) for step in (0, -1))
    largest = sorted(first, key=lambda symbol: -abs(first[symbol]) - abs(last[symbol]))[:_MOST_ROWS]
    rows = [[symbol, *(f"{each[symbol]:z.1%}" for each in (found.weights, first, last))] for symbol in largest]
    text = "Each position's share of the expected shortfall. A hedge's is negative."
    text += f" These are the largest {len(rows)} of {len(first):,}." if len(rows) < len(first) else ""
    table = Table(["Symbol", "Weight", "Share, next bar", "Share, last step"], rows)
    return Panel("Where it comes from", text, table, meanings={}, gist=True)


def _warnings(found: Findings) -> Iterator[str]:
    if found.gross > _MOST_LEVERAGE:
        yield (
            f"The weights' sizes add up to {found.gross:,.6g}, and a weight of 1 is the whole capital. If they are "
            "percentages, write them with %. If they are amounts of money, so are the figures: read 100% as 1."
        )
    if behind := found.outlook.behind:
        yield (
            f"The newest bar is missing for {_named(behind)}. "
            "Whatever they have moved since their last close is left out."
        )
    if closed := found.outlook.closed:
        step, whole = found.outlook.all_open, "Some do not trade within the horizon."
        if step is not None:
            whole = f"All have traded by step {step + 1}, whose value at risk is {found.outlook.var[step]:.2%}."
        yield f"The next bar's figures leave out positions whose market is closed then: {_named(closed)}. {whole}"
    if found.table is not None and (partly := int((found.table["positions"] < len(found.weights)).sum())):
        yield (
            f"In {partly:,} of the replay's {len(found.table):,} steps some positions had no bar. They count when "
            "their next one comes, and as cash before their first and after their last."
        )


def _named(symbols: Sequence[str]) -> str:
    return ", ".join(symbols[:_NAMED]) + (", ..." if len(symbols) > _NAMED else "")
