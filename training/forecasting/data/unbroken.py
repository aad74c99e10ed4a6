"""A jump that nothing explains may be a split or a crash. So nothing learns from one, or is scored across one."""

import numpy as np

from stagetune.training.engine.randomness import Ids
from stagetune.training.forecasting.data.bars import CachedBars
from stagetune.training.forecasting.data.series import Floats

_OPEN, _CLOSE, _VOLUME = 0, 3, 4


def unbroken_offsets(bars: CachedBars) -> Ids:
    """Like `CachedBars.offsets`, where each unexplained jump starts a series too."""
    offsets: Ids = np.union1d(bars.offsets, bars.jumps)
    return offsets


def spliced(values: Floats, jumps: Ids) -> Floats:
    """One symbol's bars, on the scale of its last, with the jumps that land at these rows taken out.

    That is right for a split. Of a real jump it loses one move, where a history cut short would lose them all.
    """
    if not len(jumps):
        return values
    steps = np.ones(len(values))
    steps[jumps - 1] = values[jumps, _OPEN] / values[jumps - 1, _CLOSE]
    factors, values = np.cumprod(steps[::-1])[::-1], np.array(values)
    values[:, : _CLOSE + 1] *= factors[:, None]
    values[:, _VOLUME] /= factors
    return values
