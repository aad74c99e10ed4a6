"""Whole runs with the tiny presets, on data where the right verdict is known and on real bars."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import stagetune
from stagetune.training.forecasting.model.network import RawNetwork
from stagetune.training.forecasting.model.quantiles import quantile_columns
from tests.forecasting.made_up import planted_cycle, walk, write_config, write_data
from tests.support.facts import tells
from tests.support.paths import shared
from tests.support.runs import ran, run_inline, stage


def tiny(folder, steps, origins=120, **data):
    training = {"init": "scratch:tiny", "steps": steps, "validate_every": steps}
    return write_config(
        folder,
        data=data,
        tokenizer=dict(training),
        predictor=dict(training),
        validate={"origins": origins},
        runtime={"micro_batch": 32},
    )


def fall(result, name):
    """The best held-out loss as a share of the starting one."""
    rows = map(json.loads, Path(stage(result, name).path, "_log/metrics.jsonl").read_text().splitlines())
    start, *later = [row["metrics"][row["monitor"]] for row in rows if row["kind"] == "validation"]
    return min(later) / start


def test_a_planted_cycle_is_found_and_a_damaged_challenger_is_rejected(tmp_path):
    write_data(tmp_path, {"cycle": planted_cycle()})
    config = tiny(tmp_path, 160, lookback=34, horizon=8)
    first = run_inline(config)
    assert first.metrics["model"]["mae"] <= 0.3 * first.metrics["baseline"]["mae"]
    assert (first.versus, first.promoted) == ({"baseline": "better", "volatility": "better"}, True)
    assert first.metrics["model"]["pinball"] <= 1.05 * first.metrics["network"]["pinball"]
    assert tells(first.verdict[1], "network improves", "volatility")

    # What `predict` serves is what was scored.
    scored = pd.read_parquet(Path(stage(first, "validate").path, "forecasts.parquet"))[-8:]
    known = planted_cycle().query("timestamp <= @scored.origin.max()").assign(symbol="cycle")
    served, paths = stagetune.load(config).predict(known, return_paths=True)
    np.testing.assert_allclose(served[quantile_columns()], scored[quantile_columns()], rtol=1e-5)
    np.testing.assert_allclose(paths.groupby("timestamp").close.median(), served.close_q50, rtol=1e-4)

    damage = ("predictor.steps=5", "predictor.learning_rate=1")
    damaged = run_inline(config, *damage)
    assert (damaged.versus["champion"], damaged.promoted, damaged.champion) == ("worse", False, first.version)
    assert ran(run_inline(config, *damage)) == []


def test_random_walks_are_not_beaten(tmp_path, monkeypatch):
    write_data(tmp_path, {f"W{seed}": walk(1500, seed) for seed in range(4)})
    config = tiny(tmp_path, 80, origins=300, lookback=8, horizon=4)
    result = run_inline(config)
    assert result.versus["volatility"] != "better"
    assert result.metrics["network"]["pinball"] > result.metrics["volatility"]["pinball"]
    assert "resampled in" in result.verdict[0]

    # A model that is merely bad would pass too. This one is good enough to profit from a leak of one bar.
    def one_bar_late(histories, bars):
        late = {series.symbol: replace(series, values=np.roll(series.values, -1, 0)) for series in bars}
        return replace(histories, series=[late[symbol] for symbol in histories.symbols])

    trimmed = RawNetwork.seen
    monkeypatch.setattr(RawNetwork, "seen", lambda raw, known: trimmed(raw, one_bar_late(known, set(known.series))))
    assert run_inline(config, force=["calibrate", "validate"]).versus["volatility"] == "better"


def test_stocknet_is_learned_and_its_band_holds(tmp_path):
    result = run_inline(tiny(tmp_path, 60, origins=500, path=str(shared("data/bars/stocknet")), lookback=32))
    assert fall(result, "finetune-tokenizer") < 0.3
    assert fall(result, "finetune-predictor") < 0.7
    assert 0.85 <= result.metrics["model"]["coverage_90"] <= 0.95
    assert {"ic", "rank_ic"} <= set(result.metrics["model"])
    assert result.metrics["model"]["pinball"] <= 1.003 * result.metrics["volatility"]["pinball"]


def test_gold_is_learned(tmp_path):
    config = tiny(tmp_path, 60, origins=30, path=str(shared("data/bars/XAUUSD_1h.csv")), lookback=24)
    result = run_inline(config)
    assert fall(result, "finetune-tokenizer") < 0.3
    assert fall(result, "finetune-predictor") < 0.7
