"""The back-test's pictures."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from stagetune.training.forecasting.commands.backtest.backtest import Backtest
from stagetune.training.forecasting.commands.backtest.breakdown import rolling_sharpe
from stagetune.training.forecasting.commands.backtest.performance import MOST_COST_BPS, drawdown
from stagetune.training.pipeline.panel import ACCENT, INK, MUTED, SECOND, figure, in_percent, over_time, png

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def draw_equity(test: Backtest, benchmark: str) -> list[bytes]:
    cost_bps = test.options.cost_bps
    costs = np.linspace(0, min(MOST_COST_BPS, max(20, 2 * cost_bps, 1.5 * (test.break_even_bps or 0))), 30)
    with figure(height=3.4) as left, figure(height=3.4) as right:
        curve, by_cost = left.subplots(), right.subplots()
        curve.plot(test.times, test.portfolio.gross - 1, color=MUTED, label="before costs")
        curve.plot(test.times, test.net - 1, color=ACCENT, label="after costs")
        curve.plot(test.times, test.benchmark_net - 1, color=SECOND, label=f"{benchmark}, after costs")
        over_time(curve, "Return since the start")
        for label, portfolio, colour in (("strategy", test.portfolio, ACCENT), (benchmark, test.benchmark, SECOND)):
            by_cost.plot(costs, [portfolio.net(cost)[-1] - 1 for cost in costs], color=colour, label=label)
        by_cost.axvline(cost_bps, color=INK, linewidth=0.8, linestyle="--", label="the cost assumed")
        by_cost.set(title="Net return at other costs", xlabel="basis points")
        in_percent(curve, by_cost)
        return _with_legends(left, right, columns=1)


def draw_risk(test: Backtest, benchmark: str, window: int | None) -> list[bytes]:
    """The drawdowns, and the Sharpe ratio of the last `window` sessions."""
    curves = (("strategy", test.net, ACCENT), (benchmark, test.benchmark_net, SECOND))
    with figure() as left, figure() as right:
        falls = left.subplots()
        falls.fill_between(test.times, -drawdown(test.net), color=ACCENT, alpha=0.15, linewidth=0)
        for label, curve, colour in curves:
            falls.plot(test.times, -drawdown(curve), color=colour, linewidth=1, label=label)
        over_time(falls, "Below the peak")
        in_percent(falls)
        if window:
            rolling = right.subplots()
            own, per_year = test.pace_of(test.benchmark)
            for label, curve, colour in curves:
                ratios = rolling_sharpe(curve[own], window, per_year)
                rolling.plot(test.times[own], ratios, color=colour, linewidth=1, label=label)
            rolling.axhline(0, color=INK, linewidth=0.8)
            over_time(rolling, f"Rolling Sharpe ratio, last {window:,} bars")
        return _with_legends(left, *([right] if window else []), columns=2)


def draw_quantiles(labels: Sequence[str], returns: Sequence[float]) -> bytes:
    with figure() as drawing:
        axes = drawing.subplots()
        axes.bar_label(axes.bar(labels, returns, color=ACCENT), [f"{each:.3%}" for each in returns], padding=2)
        axes.axhline(0, color=INK, linewidth=0.8)
        axes.set(title="Mean return of a holding period", xlabel="signal")
        axes.use_sticky_edges = False
        axes.margins(y=0.15)
        axes.grid(visible=False, axis="x")
        in_percent(axes)
        return png(drawing)


def _with_legends(*drawings: "Figure", columns: int) -> list[bytes]:
    for drawing in drawings:
        drawing.legend(loc="outside lower left", ncols=columns)
    return list(map(png, drawings))
