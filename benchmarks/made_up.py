"""Made-up price bars."""

import numpy as np
import pandas as pd

from stagetune.training.forecasting.reading.settings import FIELDS

NOISE = {"past": ["drift", "white", "skewed"], "known": ["kind", "flag"]}


def made_up_bars(count: int, seed: int) -> pd.DataFrame:
    """A random walk of five-minute bars, in upstream's columns."""
    rng = np.random.default_rng(seed)
    close = 100 * np.exp(rng.normal(0, 0.002, count).cumsum())
    opening = np.roll(close, 1)
    volume = rng.uniform(500, 1500, count)
    columns = [opening, np.maximum(opening, close) + 0.1, np.minimum(opening, close) - 0.1, close, volume]
    bars = pd.DataFrame(dict(zip(FIELDS, [*columns, volume * close], strict=True)))
    return bars.assign(timestamps=pd.date_range("2024-01-01", periods=count, freq="5min"))


def bars_with_events(symbols: int, count: int, seed: int, ahead: int = 0, freq: str = "B") -> pd.DataFrame:
    """Random walks whose moves and volume are three times as large where `event` is 1, which is in a tenth of the bars.

    The last `ahead` rows of each symbol have no prices. NOISE are columns of five kinds that say nothing.
    """
    rng, times, frames = np.random.default_rng(seed), pd.date_range("2012-01-02", periods=count + ahead, freq=freq), []
    rows = len(times)
    market = {"drift": rng.normal(size=rows).cumsum(), "kind": rng.choice(["a", "b", "c", "d"], rows)}
    for number in range(symbols):
        sizes = np.where(events := rng.random(rows) < 0.1, 3, 1)
        path = 100 * np.exp((rng.normal(0, 0.0025, (rows, 16)) * sizes[:, None]).cumsum()).reshape(rows, 16)
        path = np.column_stack([np.append(100, path[:-1, -1]), path])
        prices = {"open": path[:, 0], "high": path.max(1), "low": path.min(1), "close": path[:, -1]}
        bars = pd.DataFrame(prices | {"volume": 1e5 * sizes * rng.lognormal(0, 0.3, rows)}).round(4)[:count]
        own = {
            "white": rng.normal(size=rows),
            "flag": 1 * (rng.random(rows) < 0.1),
            "skewed": rng.lognormal(0, 2, rows),
        }
        columns = {"symbol": f"S{number}", "timestamp": times, "event": 1 * events, **market, **own}
        frames.append(pd.DataFrame(columns).join(bars))
    return pd.concat(frames, ignore_index=True)
