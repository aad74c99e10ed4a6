"""Made-up bars, and ways to write and read them."""

from datetime import UTC

import numpy as np
import pandas as pd
import pytest

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.commands.inspect import inspect
from stagetune.training.forecasting.reading.read import load_bars
from stagetune.training.forecasting.reading.settings import FIELDS, BarSettings

COLUMNS = ["timestamp", "open", "high", "low", "close", "volume"]
HEADER = "date,open,high,low,close,volume\n"


def made_up(count=30, step="B", start="2024-02-05", level=1500.0, seed=0):
    random = np.random.default_rng(seed)
    closes = (level * np.exp(np.cumsum(random.normal(0, 0.3 / count**0.5 / 5, count)))).round(2)
    opens = np.concatenate([[level], closes[:-1]]).round(2)
    reach = (level * random.uniform(0.001, 0.01, (2, count))).round(2) + 0.01
    return pd.DataFrame(
        {
            "timestamp": pd.date_range(start, periods=count, freq=step).as_unit("us"),
            "open": opens,
            "high": (np.maximum(opens, closes) + reach[0]).round(2),
            "low": (np.minimum(opens, closes) - reach[1]).round(2),
            "close": closes,
            "volume": random.integers(100, 900_000, count) * 10.0,
        }
    )


def rows(bars, template):
    """One line a bar. The template has t, s (epoch seconds), o, h, l, c, v, a (the amount) and i (the row)."""
    return "".join(
        template.format(
            t=t.to_pydatetime(), s=int(t.replace(tzinfo=UTC).timestamp()), o=o, h=h, l=low, c=c, v=int(v),
            a=round(v * c, 2), i=i,
        )
        + "\n"
        for i, (t, o, h, low, c, v) in enumerate(bars[COLUMNS].itertuples(index=False))
    )  # fmt: skip


def as_csv(bars):
    return HEADER + rows(bars, "{t},{o},{h},{l},{c},{v}")


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def read_bars(source, settings=None, tell=None):
    """`load_bars`, as a DataFrame."""
    bars = load_bars(source, settings, tell)
    frame = pd.DataFrame(
        {
            "symbol": np.repeat(np.array(bars.symbols, dtype=object), [len(series) for series in bars]),
            "timestamp": np.concatenate([series.times for series in bars]),
            **dict(zip(FIELDS, np.concatenate([series.values for series in bars]).T, strict=True)),
        }
    )
    clocks = {series.symbol: series.clock for series in bars if series.clock}
    frame.attrs |= {"closed": bars.closed, "clocks": clocks, "adjusted": bars.adjusted}
    return frame


def read(path, **settings):
    return read_bars(str(path), BarSettings(path=str(path), **settings))


def inspected(path, **settings):
    return inspect(BarSettings(path=str(path), **settings)).document


def repairs(path, **settings):
    return {rule: count for rule, count in inspected(path, **settings)["repairs"].items() if count}


def refusal(path, **settings):
    with pytest.raises(InputError) as caught:
        inspected(path, **settings)
    return str(caught.value)


def assert_same(found, bars, columns=COLUMNS):
    assert found[columns].to_dict("list") == bars[columns].to_dict("list")
