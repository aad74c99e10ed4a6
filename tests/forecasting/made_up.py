"""Made-up bars, models and configs."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from stagetune.training.forecasting.data.bars import CachedBars, writing_bars
from stagetune.training.forecasting.reading.settings import FIELDS

PARITY = Path(__file__).parent / "families/kronos/parity"
TINY_HEAD = {"steps": 12, "batch_size": 16, "validate_every": 4, "views": 16}


def bars_around(closes, times, seed=0):
    rng = np.random.default_rng(seed)
    opens = np.concatenate([closes[:1], closes[:-1]])
    wicks = np.abs(closes) * 0.001 * rng.random((2, len(closes)))
    return pd.DataFrame(
        {
            "timestamp": times,
            "open": opens,
            "high": np.maximum(opens, closes) + wicks[0],
            "low": np.minimum(opens, closes) - wicks[1],
            "close": closes,
            "volume": rng.integers(500, 1500, len(closes)),
        }
    ).round(dict.fromkeys(["open", "high", "low", "close"], 4))


def walk(count, seed=0, end="2024-12-31", step=0.01):
    """Daily bars on weekdays."""
    closes = 100 * np.exp(np.cumsum(np.random.default_rng([seed, 1]).normal(0, step, count)))
    return bars_around(closes, pd.bdate_range(end=end, periods=count), seed)


def planted_cycle(count=6000, seed=0):
    noise = np.cumsum(np.random.default_rng([seed, 2]).normal(0, 0.002, count))
    closes = 100 * np.exp(0.05 * np.sin(2 * np.pi * np.arange(count) / 17) + noise)
    return bars_around(closes, pd.date_range("2025-01-01", periods=count, freq="h"), seed)


def market(symbols, count, seed=0, shared=0.5, freq="h"):
    """Random walks by symbol. Their volatility and volume follow one slow factor, and are e times as high at 14:00.

    A symbol's own bars show the factor only through noise, so the other symbols have something to tell it.
    """
    rng, times = np.random.default_rng([seed, 3]), pd.date_range("2025-01-01", periods=count, freq=freq)
    factor = np.convolve(rng.normal(size=count), 0.85 ** np.arange(60))[:count] * np.sqrt(1 - 0.85**2)
    level, frames = shared * factor + (times.hour == 14), {}
    for number in range(symbols):
        closes = 100 * np.exp(np.cumsum(0.003 * np.exp(level) * rng.normal(size=count)))
        volumes = 1000 * np.exp(level + 0.6 * rng.normal(size=count))
        frames[f"S{number}"] = bars_around(closes, times, seed + number).assign(volume=volumes.round())
    return frames


def stacked(frames):
    return pd.concat([frame.assign(symbol=symbol) for symbol, frame in frames.items()], ignore_index=True)


def write_data(folder, frames):
    (folder / "data").mkdir(parents=True, exist_ok=True)
    for symbol, frame in frames.items():
        frame.to_csv(folder / "data" / f"{symbol}.csv", index=False)


def write_config(folder, **sections):
    """With no head unless one is asked for: `head={}` has the default settings."""
    sections["data"] = {"path": "data", **sections.get("data", {})}
    sections.setdefault("head", {"steps": 0})
    sections["validate"] = {"origins": 500, **sections.get("validate", {})}
    sections["promote"] = {"refit": False, **sections.get("promote", {})}  # a stage less, where it is not the point
    sections["runtime"] = {"device": "cpu", "threads": 1, **sections.get("runtime", {})}
    path = folder / "bars.yaml"
    path.write_text(yaml.safe_dump(sections))
    return path


def write_smallest_shapes(folder):
    """A model folder without weights, for `fresh: true`."""
    shared = {"d_model": 16, "n_heads": 2, "ff_dim": 16, "s1_bits": 3, "s2_bits": 4}
    shared |= dict.fromkeys(["attn_dropout_p", "ffn_dropout_p", "resid_dropout_p"], 0.1)
    own = {"tokenizer": {"n_enc_layers": 2, "n_dec_layers": 2}, "predictor": {"n_layers": 1, "token_dropout_p": 0.1}}
    for part, keys in own.items():
        (folder / part).mkdir(parents=True, exist_ok=True)
        (folder / part / "config.json").write_text(json.dumps(shared | keys))


def cached(folder, frames):
    """The frames, by symbol, as cache-data would leave them."""
    with writing_bars(folder) as writer:
        for symbol, frame in frames.items():
            writer.add(symbol, frame.timestamp.to_numpy(), frame.reindex(columns=FIELDS, fill_value=0).to_numpy())
    return CachedBars(folder)
