"""A jump that nothing explains may be a split or a crash. So nothing learns from one, or is scored across one."""

import numpy as np

from stagetune.training.engine.randomness import Ids
from stagetune.training.forecasting.data.bars import CachedBars


def unbroken_offsets(bars: CachedBars) -> Ids:
    """Like `CachedBars.offsets`, where each unexplained jump starts a series too."""
    offsets: Ids = np.union1d(bars.offsets, bars.jumps)
    return offsets
