"""Made-up price bars."""

import numpy as np
import pandas as pd

from stagetune.training.forecasting.reading.settings import FIELDS


def made_up_bars(count: int, seed: int) -> pd.DataFrame:
    """A random walk of five-minute bars, in upstream's columns."""
    rng = np.random.default_rng(seed)
    close = 100 * np.exp(rng.normal(0, 0.002, count).cumsum())
    opening = np.roll(close, 1)
    volume = rng.uniform(500, 1500, count)
    columns = [opening, np.maximum(opening, close) + 0.1, np.minimum(opening, close) - 0.1, close, volume]
    bars = pd.DataFrame(dict(zip(FIELDS, [*columns, volume * close], strict=True)))
    return bars.assign(timestamps=pd.date_range("2024-01-01", periods=count, freq="5min"))
