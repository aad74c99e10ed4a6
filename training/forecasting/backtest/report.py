"""The back-test's page."""

import numpy as np

from stagetune.training.forecasting.backtest.backtest import Backtest
from stagetune.training.forecasting.backtest.performance import MOST_COST_BPS, Performance
from stagetune.training.forecasting.bars.summary import counted
from stagetune.training.forecasting.scoring.significance import FEWEST_BLOCKS
from stagetune.training.forecasting.windows.index import format_time
from stagetune.training.pipeline.scores import Comparison
from stagetune.training.report.layout import Callout, Page
from stagetune.training.report.panel import ACCENT, INK, MUTED, SECOND, Panel, Table, figure, png

LEFT_OUT = (
    "Left out: spreads and market impact beyond the flat cost, limits on volume and price, whole lots, taxes, interest "
    "on cash, short selling, and the cost of closing the last positions. Dividends and splits count only if the prices "
    "are adjusted for them. A delisted holding is sold at its last close, which is usually too kind, and symbols that "
    "failed and are missing from the data are missing here too. Each further setting tried on the same period "
    "makes the best one look better than it is."
)
_MEANINGS = {
    "Turnover": "purchases and sales over the whole period, in multiples of the portfolio",
    "Largest drawdown": "the deepest fall from an earlier peak, after costs",
    "Sharpe ratio": "a year, after costs, with no interest taken off",
    "Its 95% interval": "from resampling blocks of at least one holding period",
}
_PHRASES = {"better": "beats", "worse": "loses to", "unclear": "cannot be told apart from"}


def backtest_page(name: str, test: Backtest) -> Page:
    rival = "equal weight" if test.top else "buying and holding"
    rule = f"top {test.top} of {len(test.market.symbols):,} symbols" if test.top else "long or flat"
    ours, theirs = _figures(test.ours), _figures(test.theirs)
    table = Table(["", "Strategy", rival.capitalize()], [[label, ours[label], theirs[label]] for label in ours])
    portfolio = test.portfolio
    return Page(
        title=f"{name}, back-test",
        subtitle="Stagetune report · orders fill at the next bar's open",
        callouts=[_verdict(test, rival), _break_even(test, rival)],
        warnings=test.warnings,
        facts={
            "Strategy": f"{rule}, every {counted(test.rebalance, 'bar')}",
            "Period": f"{format_time(test.times[0])} to {format_time(test.times[-1])}",
            "Cost": f"{test.cost_bps:g} basis points of the value traded",
            "Trading": f"{counted(len(portfolio.weights), 'rebalancing')}, "
            f"{counted(portfolio.unfilled, 'order')} unfilled, {counted(portfolio.delisted, 'holding')} delisted",
        },
        panels=[
            Panel(
                "Result",
                f"Both trade at the same opens and pay the same {test.cost_bps:g} bps.",
                table,
                None,
                _MEANINGS,
            ),
            Panel("Equity and costs", png=_curves(test, rival)),
            Panel("What this is not", LEFT_OUT),
        ],
    )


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


def _verdict(test: Backtest, rival: str) -> Callout:
    made = f"It made {test.ours.net_return:.1%}, and {rival} {test.theirs.net_return:.1%}."
    if test.chance_of_edge is None:
        why = f"A test needs {FEWEST_BLOCKS} holding periods."
        return Callout("unclear", f"The period is too short to test the strategy against {rival}.", f"{made} {why}")
    verdict = Comparison(probability=test.chance_of_edge, detail="").verdict
    chance = f"It is ahead in {test.chance_of_edge:.0%} of resampled histories."
    return Callout(verdict, f"After costs, the strategy {_PHRASES[verdict]} {rival}.", f"{made} {chance}")


def _break_even(test: Backtest, rival: str) -> Callout:
    if test.break_even_bps is None:
        return Callout("decision", f"No cost up to {MOST_COST_BPS:,} basis points would put it behind {rival}.")
    if test.break_even_bps == 0:
        return Callout("decision", f"It has no edge over {rival} even before costs.")
    return Callout("decision", f"Its edge over {rival} is gone at a cost of {test.break_even_bps:.3g} basis points.")


def _curves(test: Backtest, rival: str) -> bytes:
    from matplotlib.dates import ConciseDateFormatter
    from matplotlib.ticker import PercentFormatter

    equity = test.equity()
    costs = np.linspace(0, min(MOST_COST_BPS, max(20, 2 * test.cost_bps, 1.5 * (test.break_even_bps or 0))), 30)
    with figure() as drawing:
        curve, by_cost = drawing.subplots(1, 2, width_ratios=[2, 1])
        curve.plot(test.times, equity["gross_return"], color=MUTED, label="before costs")
        curve.plot(test.times, equity["net_return"], color=ACCENT, label="after costs")
        curve.plot(test.times, equity["benchmark_return"], color=SECOND, label=f"{rival}, after costs")
        curve.xaxis.set_major_formatter(ConciseDateFormatter(curve.xaxis.get_major_locator()))
        curve.set_title("Return since the start")
        curve.legend()
        for portfolio, colour in ((test.portfolio, ACCENT), (test.benchmark, SECOND)):
            by_cost.plot(costs, [portfolio.net(cost)[-1] - 1 for cost in costs], color=colour)
        by_cost.axvline(test.cost_bps, color=INK, linewidth=0.8, linestyle="--")
        by_cost.set(title="Net return at other costs", xlabel="basis points")
        for axes in (curve, by_cost):
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        return png(drawing)
