"""What an equity curve is worth, and how much of that could be luck."""

import bisect

import numpy as np
from pydantic import BaseModel

from stagetune.training.forecasting.backtest.portfolio import Floats, Portfolio
from stagetune.training.forecasting.scoring.significance import FEWEST_BLOCKS
from stagetune.training.pipeline.bootstrap import RESAMPLES, probability_better

_MOST_BLOCKS = 100
MOST_COST_BPS = 1000


class Performance(BaseModel):
    gross_return: float
    net_return: float
    turnover: float
    max_drawdown: float

    sharpe: float | None
    """None for a curve that never moves."""

    sharpe_interval: tuple[float, float] | None
    """95%. None when the period is too short for one."""


def performance(portfolio: Portfolio, cost_bps: float, years: float, bars_held: int) -> Performance:
    net = portfolio.net(cost_bps)
    returns = net[1:] / net[:-1] - 1
    scale = np.sqrt(len(returns) / years)
    moves = len(returns) > 1 and bool(returns.std() > 0)
    interval = _sharpe_interval(returns, bars_held) if moves else None
    return Performance(
        gross_return=portfolio.gross[-1] - 1,
        net_return=net[-1] - 1,
        turnover=portfolio.traded.sum(),
        max_drawdown=(1 - net / np.maximum.accumulate(net)).max(),
        sharpe=scale * returns.mean() / returns.std(ddof=1) if moves else None,
        sharpe_interval=None if interval is None else tuple(scale * interval),
    )


def chance_of_edge(ours: Floats, theirs: Floats, bars_held: int) -> float | None:
    """That the first of two equity curves grows faster."""
    blocks = _in_blocks(np.diff(np.log(ours / theirs))[:, None], bars_held)
    return None if blocks is None else probability_better(blocks, lambda totals: totals[0])


def break_even_bps(ours: Portfolio, theirs: Portfolio) -> float | None:
    """The cost at which the first ends no higher than the second, which pays it too. None if no sane cost does it."""
    costs = np.arange(0, 100 * MOST_COST_BPS + 1) / 100

    def edge_is_gone(cost: float) -> bool:
        return bool(ours.net(cost)[-1] <= theirs.net(cost)[-1] * (1 + 1e-12))

    place = 0 if edge_is_gone(0) else bisect.bisect_left(costs, True, key=edge_is_gone)
    return float(costs[place]) if place < len(costs) else None


def _in_blocks(rows: Floats, bars_held: int) -> Floats | None:
    """Sums of neighbouring rows. A block spans a holding, since its bars share their positions."""
    count = min(_MOST_BLOCKS, len(rows) // bars_held)
    return np.array([block.sum(0) for block in np.array_split(rows, count)]) if count >= FEWEST_BLOCKS else None


def _sharpe_interval(returns: Floats, bars_held: int) -> Floats | None:
    if (blocks := _in_blocks(np.stack([np.ones_like(returns), returns, returns**2], 1), bars_held)) is None:
        return None
    drawn = np.random.default_rng(0).integers(len(blocks), size=(RESAMPLES, len(blocks)))
    count, total, squares = blocks[drawn].sum(1).T
    spread = np.sqrt(np.maximum(squares - total**2 / count, 0) / (count - 1))
    ratios = np.divide(total / count, spread, out=np.zeros(RESAMPLES), where=spread > 0)
    interval: Floats = np.quantile(ratios, [0.025, 0.975])
    return interval
