"""The back-test's page."""

import calendar
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from stagetune.training.forecasting.commands.backtest.backtest import Backtest
from stagetune.training.forecasting.commands.backtest.breakdown import deepest_falls
from stagetune.training.forecasting.commands.backtest.foresight import TOO_GOOD
from stagetune.training.forecasting.commands.backtest.performance import MOST_COST_BPS, Performance
from stagetune.training.forecasting.commands.backtest.plots import draw_equity, draw_quantiles, draw_risk
from stagetune.training.forecasting.data.times import format_time
from stagetune.training.forecasting.reading.summary import counted
from stagetune.training.pipeline.panel import Panel, Table
from stagetune.training.pipeline.scores import Comparison
from stagetune.training.pipeline.significance import FEWEST_BLOCKS
from stagetune.training.pipeline.wording import Callout, callout
from stagetune.training.report.layout import Page

LEFT_OUT = (
    "Left out: spreads and market impact beyond the flat cost, limits on volume, whole lots, taxes, interest on cash, "
    "margin calls, shares that cannot be borrowed, and the cost of closing the last positions. Dividends count only "
    "where the files have an adjusted close. A delisted holding is closed at its last close, which is usually too kind "
    "to a long, and symbols that failed and are missing from the data are missing here too. Each further setting "
    "tried on the same period makes the best one look better than it is."
)
_MEANINGS = {
    "Turnover": "purchases and sales over the whole period, in multiples of the portfolio",
    "Largest drawdown": "the deepest fall from an earlier peak, after costs",
    "Sharpe ratio": "a year, after costs, with no interest taken off",
    "Its 95% interval": "from resampling blocks of at least one holding period",
}
_SHORTEST_WINDOW = 10
_NOT_LUCK = 5  # standard errors


def backtest_page(name: str, test: Backtest, settings: Mapping[str, Any], files: Mapping[str, str]) -> Page:
    """`settings` has the `table` that was traded."""
    benchmark = "buying and holding" if test.rule.top is None else "equal weight"
    ours, theirs = _figures(test.ours), _figures(test.theirs)
    table = Table(["", "Strategy", benchmark.capitalize()], [[label, ours[label], theirs[label]] for label in ours])
    callouts = [_verdict(test, benchmark, test.chance_of_edge, test.theirs.net_return), _break_even(test, benchmark)]
    if test.rule.bottom:  # with no stake in the market, it is ahead of equal weight whenever that falls
        callouts.append(_verdict(test, "cash", test.chance_of_profit, 0))
    same = f"Both trade at the same opens and pay the same {test.options.cost_bps:g} bps."
    return Page(
        title=f"{name}, back-test",
        subtitle="Stagetune report · each order fills at its symbol's next open",
        callouts=callouts,
        warnings=caveats(test),
        facts=_facts(test, settings["table"]),
        panels=[
            Panel("Result", same, table, meanings=_MEANINGS, gist=True),
            Panel("Equity and costs", png=draw_equity(test, benchmark)),
            _risk(test, benchmark),
            _months(test),
            *_quantiles(test),
            Panel("What this is not", LEFT_OUT),
        ],
        files=files,
        settings=Table(
            ["Setting", "Value"], [[key, str(value)] for key, value in settings.items() if value is not None]
        ),
    )


def _facts(test: Backtest, table: str) -> dict[str, str]:
    top, bottom, portfolio, options = test.rule.top, test.rule.bottom, test.portfolio, test.options
    sides = [f"top {top}"] * bool(top) + [f"bottom {bottom} short"] * bool(bottom)
    rule = f"{' and '.join(sides)} of {counted(len(test.market.symbols), 'symbol')}"
    if top is None:
        rule = "long or short" if bottom else "long or flat"
    borrowing = f", and {options.borrow_bps:g} a year of the value sold short" * bool(bottom)
    return {
        "Table": f"{table}, by its {'signal' if test.by_signal else 'median return'}",
        "Strategy": f"{rule}, every {counted(test.rebalance, 'bar')}",
        "Period": f"{format_time(test.times[0])} to {format_time(test.times[-1])}",
        "Cost": f"{options.cost_bps:g} basis points of the value traded{borrowing}",
        "Trading": f"{counted(test.decisions, 'rebalancing')}, {counted(portfolio.unfilled, 'order')} unfilled, "
        f"{portfolio.delayed:,} delayed, {counted(portfolio.delisted, 'holding')} delisted",
    }


def _figures(result: Performance) -> dict[str, str]:
    interval = result.sharpe_interval
    return {
        "Gross return": f"{result.gross_return:.1%}",
        "Lost to costs": f"{result.gross_return - result.net_return:.1%}",
        "Net return": f"{result.net_return:.1%}",
        "Turnover": f"{result.turnover:,.1f}",
        "Largest drawdown": f"{result.max_drawdown:.1%}",
        "Sharpe ratio": "none" if result.sharpe is None else f"{result.sharpe:.2f}",
        "Its 95% interval": f"{interval[0]:.2f} to {interval[1]:.2f}" if interval else "none",
    }


def _verdict(test: Backtest, benchmark: str, chance: float | None, theirs: float) -> Callout:
    made = f"It made {test.ours.net_return:.1%}, and {benchmark} {theirs:.1%}."
    if test.portfolio.ruin is not None:
        return Callout("worse", "The strategy lost everything.", made)
    if theirs <= -1:
        return Callout("unclear", f"The strategy cannot be tested against {benchmark}, which lost everything.", made)
    if chance is None:
        why = f"A test needs {FEWEST_BLOCKS} holding periods."
        return Callout("unclear", f"The period is too short to test the strategy against {benchmark}.", f"{made} {why}")
    detail = f"{made} It is ahead in {chance:.0%} of resampled histories."
    return callout(Comparison(probability=chance, detail=detail), "After costs, the strategy", benchmark)


def _break_even(test: Backtest, benchmark: str) -> Callout:
    if test.break_even_bps is None:
        return Callout("decision", f"No cost up to {MOST_COST_BPS:,} basis points would put it behind {benchmark}.")
    if test.break_even_bps == 0:
        return Callout("decision", f"It has no edge over {benchmark} even before trading costs.")
    return Callout(
        "decision", f"Its edge over {benchmark} is gone at a cost of {test.break_even_bps:.3g} basis points."
    )


def _risk(test: Backtest, benchmark: str) -> Panel:
    own, per_year = test.pace_of(test.benchmark)
    window = min(int(own.sum()) // 4, max(_SHORTEST_WINDOW, round(per_year / 2)))
    rows = [
        [
            format_time(test.times[fall.peak]),
            f"{fall.depth:.1%}",
            format_time(test.times[fall.trough]),
            "not yet" if fall.recovery is None else format_time(test.times[fall.recovery]),
        ]
        for fall in deepest_falls(test.net)
    ]
    return Panel(
        "Drawdowns and the rolling Sharpe ratio" if window >= _SHORTEST_WINDOW else "Drawdowns",
        "After costs." + " The table has the strategy's deepest falls." * bool(rows),
        Table(["Peak", "Fall", "Trough", "Recovered"], rows) if rows else None,
        draw_risk(test, benchmark, window if window >= _SHORTEST_WINDOW else None),
        meanings={},
    )


def _months(test: Backtest) -> Panel:
    years: dict[str, dict[int, float]] = {}
    for month, change in test.monthly_returns.items():
        years.setdefault(month[:4], {})[int(month[5:])] = change
    shown = sorted({month for own in years.values() for month in own})
    rows = [
        [
            year,
            f"{np.prod([1 + change for change in own.values()]) - 1:.1%}",
            *(f"{own[month]:.1%}" if month in own else "" for month in shown),
        ]
        for year, own in years.items()
    ]
    header = ["Year", "In all", *(calendar.month_abbr[month] for month in shown)]
    about = "The strategy's, after costs. The first and the last month may be partial."
    return Panel("Monthly returns", about, Table(header, rows), meanings={})


def _quantiles(test: Backtest) -> list[Panel]:
    if not (returns := test.ranking.by_quantile()):
        return []
    labels = ["lowest", *map(str, range(2, len(returns))), "highest"]
    about = "Each decision's symbols in equal groups, from open to open and before costs."
    if len(correlations := test.ranking.correlations()):
        about += f" Its mean rank correlation with these returns is {correlations.mean():.3f}."
    return [Panel("Returns by quantile of the signal", about, png=draw_quantiles(labels, returns))]


def caveats(test: Backtest) -> list[str]:
    """What the reader of a back-test must know before trusting it."""
    return [*test.left_out, *_of_the_period(test), *_of_the_prices(test), *_of_the_signal(test)]


def _of_the_period(test: Backtest) -> Iterator[str]:
    if unranked := test.schedule.unranked:
        yield (
            f"The period is {format_time(test.times[0])} to {format_time(test.times[-1])}. It leaves out"
            f" {counted(unranked, 'forecast')} that had too few others to be ranked against."
        )
    for name, portfolio in (("strategy", test.portfolio), ("benchmark", test.benchmark)):
        if portfolio.ruin is not None:
            yield f"The {name} lost everything at {format_time(test.market.times[portfolio.ruin])}, and stopped."


def _of_the_prices(test: Backtest) -> Iterator[str]:
    market = test.market
    notes = {
        "a bad print, at which nothing was traded or valued": market.bad_prints,
        "a price at or below zero, where a loss counts and no position is opened": market.has_bar
        & (market.closes <= 0),
    }
    for note, where in notes.items():
        if len(places := np.argwhere(where[test.period])):
            first = f"{market.symbols[places[0, 1]]} at {format_time(test.times[places[0, 0]])}"
            yield f"The period has {counted(len(places), 'bar')} with {note}. The first is {first}."


def _of_the_signal(test: Backtest) -> Iterator[str]:
    tied = sum(np.nanmin(own) == np.nanmax(own) for own in test.schedule.signals.values())
    if tied and len(test.market.symbols) > 1:
        what = "signal" if test.by_signal else "forecast return"
        held = "none" if test.rule.top and test.rule.bottom else "all"
        why = " A model forecasts no direction when its validation split showed it had none to give."
        yield (
            f"At {tied:,} of {counted(test.decisions, 'decision')} all symbols had the same {what}, and {held} were"
            f" held.{why if not test.by_signal and 10 * tied > test.decisions else ''}"
        )
    if len(correlations := test.ranking.correlations()) >= FEWEST_BLOCKS:
        error = correlations.std() / np.sqrt(len(correlations))
        if correlations.mean() > max(TOO_GOOD, _NOT_LUCK * error):
            yield (
                f"The signal's rank correlation with the next returns is {correlations.mean():.2f}, which is too good"
                " to be true. Check that it uses no bar after its origin."
            )
