"""What an equity curve is worth, and how much of that could be luck."""

import bisect
from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from stagetune.training.forecasting.commands.backtest.portfolio import YEAR, Portfolio
from stagetune.training.forecasting.data.bar_times import bar_size, days_between_nights
from stagetune.training.forecasting.data.series import Floats
from stagetune.training.forecasting.data.splits import trading_calendar
from stagetune.training.forecasting.data.times import DAY, Times
from stagetune.training.forecasting.reading.rules.not_bars import Mask
from stagetune.training.pipeline.significance import FEWEST_BLOCKS, Blocks, chance_ahead

MOST_COST_BPS = 1000
_ENOUGH_TO_COUNT = np.timedelta64(28, "D")
_TRADING_DAYS = 252
_ROUNDING = 1e-12


class Performance(BaseModel):
    gross_return: float
    net_return: float
    turnover: float
    max_drawdown: float

    sharpe: float | None
    """None for a curve that never moves, or that loses everything."""

    sharpe_interval: tuple[float, float] | None
    """95%. None when the period is too short for one."""


def performance(portfolio: Portfolio, cost_bps: float, own: Mask, per_year: float, reach: int) -> Performance:
    """`own` are the sessions that its returns are measured between, and a holding lasts `reach` of them."""
    net = portfolio.net(cost_bps)
    returns = returns_of(net[own])
    moves = portfolio.ruin is None and len(returns) > 1 and bool(returns.std() > 0)
    interval = _sharpe_interval(returns, reach) if moves else None
    scale = np.sqrt(per_year)
    return Performance(
        gross_return=portfolio.gross[-1] - 1,
        net_return=net[-1] - 1,
        turnover=portfolio.traded.sum(),
        max_drawdown=drawdown(net).max(),
        sharpe=scale * returns.mean() / returns.std(ddof=1) if moves else None,
        sharpe_interval=None if interval is None else tuple(scale * interval),
    )


def returns_of(curve: Floats) -> Floats:
    returns: Floats = np.divide(curve[1:], curve[:-1], out=np.ones(len(curve) - 1), where=curve[:-1] > 0) - 1
    return returns


def drawdown(curve: Floats) -> Floats:
    return 1 - curve / np.maximum.accumulate(curve)


def sessions_a_year(period: Times, histories: Sequence[Times]) -> float:
    """Counted in the period. A short one has too few nights and weekends for that, so all the symbols' bars tell."""
    if period[-1] - period[0] >= _ENOUGH_TO_COUNT:
        return float((len(period) - 1) / ((period[-1] - period[0]) / YEAR))
    history = trading_calendar(histories)
    if (size := bar_size(history)) > DAY or history[-1] - history[0] >= 3 * _ENOUGH_TO_COUNT:
        span = history[-1] - history[0] + np.timedelta64(size, "us")
        return float(len(history) / (span / YEAR))
    days, counts = np.unique(days_between_nights(history), return_counts=True)
    has_weekends = np.diff(days).max(initial=1) == 1 and ((days + 3) % 7 == 5).any()
    return float(np.quantile(counts, 0.75, method="higher") * (365.25 if has_weekends else _TRADING_DAYS))


def chance_of_edge(ours: Floats, theirs: Floats, reach: int) -> float | None:
    """That the first of two equity curves grows faster, by the gate's test."""
    if ours[-1] <= 0 or theirs[-1] <= 0:  # one event decides, and no test can say how likely it was
        return 0.0 if ours[-1] <= 0 else None
    leads = np.diff(np.log(ours / theirs))
    if (blocks := _blocks(len(leads), reach)) is None:
        return None
    draws = blocks.ratios(np.where(np.abs(leads) > _ROUNDING, leads, 0), np.ones(len(leads)))
    return chance_ahead(draws)


def break_even_bps(ours: Portfolio, theirs: Portfolio) -> float | None:
    """The cost at which the first ends no higher than the second, which pays it too. None if no sane cost does it."""
    costs = np.arange(0, 100 * MOST_COST_BPS + 1) / 100

    def edge_is_gone(cost: float) -> bool:
        return bool(ours.net(cost)[-1] <= theirs.net(cost)[-1] * (1 + _ROUNDING))

    place = 0 if edge_is_gone(0) else bisect.bisect_left(costs, True, key=edge_is_gone)
    return float(costs[place]) if place < len(costs) else None


def _blocks(sessions: int, reach: int) -> Blocks | None:
    """A block spans a holding, since its bars share their positions."""
    blocks = Blocks(np.arange(sessions), reach)
    return blocks if blocks.count >= FEWEST_BLOCKS else None


def _sharpe_interval(returns: Floats, reach: int) -> Floats | None:
    if (blocks := _blocks(len(returns), reach)) is None:
        return None
    count, total, squares = (blocks.totals(returns**power) for power in range(3))
    spread = np.sqrt(np.maximum(squares - total**2 / count, 0) / (count - 1))
    ratios = np.divide(total / count, spread, out=np.zeros(len(count)), where=spread > 0)
    ratio = returns.mean() / returns.std(ddof=1)
    interval: Floats = ratio + blocks.widening * (np.quantile(ratios, [0.025, 0.975]) - ratio)
    return interval
