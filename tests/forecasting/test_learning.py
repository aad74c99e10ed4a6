"""Whole runs with the tiny presets, on data where the right verdict is known and on real bars."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stagetune
from stagetune.training.forecasting.folder import load_card
from stagetune.training.forecasting.head.inputs import Reader
from stagetune.training.forecasting.model.network import RawNetwork
from stagetune.training.forecasting.model.quantiles import quantile_columns
from tests.forecasting.head.support import versus_statistical
from tests.forecasting.made_up import planted_cycle, walk, write_config, write_data
from tests.support.facts import tells
from tests.support.paths import shared
from tests.support.runs import ran, run_inline, stage


def tiny(folder, steps, origins=120, head=60, **data):
    training = {"init": "scratch:tiny", "steps": steps, "validate_every": steps}
    return write_config(
        folder,
        data=data,
        tokenizer=dict(training),
        predictor=dict(training),
        head={"steps": head, "batch_size": 64, "validate_every": head // 2, "views": 200},
        validate={"origins": origins},
        runtime={"micro_batch": 32},
    )


def fall(result, name):
    """The best held-out loss as a share of the starting one."""
    rows = map(json.loads, Path(stage(result, name).path, "_log/metrics.jsonl").read_text().splitlines())
    start, *later = [row["metrics"][row["monitor"]] for row in rows if row["kind"] == "validation"]
    return min(later) / start


@pytest.mark.slow
def test_a_planted_cycle_is_found_and_a_damaged_challenger_is_rejected(tmp_path):
    write_data(tmp_path, {"cycle": planted_cycle()})
    config = tiny(tmp_path, 160, head=200, lookback=34, horizon=8)
    first = run_inline(config)
    assert first.metrics["model"]["mae"] <= 0.3 * first.metrics["baseline"]["mae"]
    assert (first.versus, first.promoted) == ({"baseline": "better", "volatility": "better"}, True)
    earned = load_card(Path(first.model)).weights["close"].head
    assert (earned.centre, earned.spread) == (1, 1)
    assert tells(first.verdict[1], "network improves", "volatility")
    scored = pd.read_parquet(Path(stage(first, "validate").path, "forecasts.parquet"))
    errors = (abs(scored[median] - scored.outcome).mean() for median in ("sampled_q50", "last_close"))
    assert np.divide(*errors) <= 0.3  # Kronos finds it by itself too

    # What `predict` serves is what was scored.
    scored = scored[-8:]
    known = planted_cycle().query("timestamp <= @scored.origin.max()").assign(symbol="cycle")
    served, paths = stagetune.load(config).predict(known, return_paths=True)
    np.testing.assert_allclose(served[quantile_columns()], scored[quantile_columns()], rtol=1e-5)
    np.testing.assert_allclose(paths.groupby("timestamp").close.median(), served.close_q50, rtol=1e-4)

    damage = ("predictor.steps=5", "predictor.learning_rate=1", "head.steps=2")
    damaged = run_inline(config, *damage)
    assert (damaged.versus["champion"], damaged.promoted, damaged.champion) == ("worse", False, first.version)
    assert ran(run_inline(config, *damage)) == []


def test_random_walks_are_not_beaten(tmp_path, monkeypatch):
    write_data(tmp_path, {f"W{seed}": walk(1500, seed) for seed in range(4)})
    config = tiny(tmp_path, 80, origins=300, lookback=8, horizon=4)
    result = run_inline(config)
    assert "better" not in versus_statistical(result).values()
    assert result.metrics["model"]["pinball"] <= 1.003 * result.metrics["volatility"]["pinball"]
    alone = run_inline(config, "calibrate.blend=false", "name=alone")
    assert alone.metrics["model"]["pinball"] > alone.metrics["volatility"]["pinball"]
    assert "resampled in" in result.verdict[0]

    # A model that is merely bad would pass too. Kronos and the head can each profit from a leak of one bar.
    def one_bar_late(histories, bars):
        late = {series.symbol: replace(series, values=np.roll(series.values, -1, 0)) for series in bars}
        return replace(histories, series=[late[symbol] for symbol in histories.symbols])

    trimmed, read = RawNetwork.seen, Reader.inputs
    monkeypatch.setattr(RawNetwork, "seen", lambda raw, known: trimmed(raw, one_bar_late(known, set(known.series))))
    leaky = run_inline(config, "calibrate.blend=false", "name=alone", force=["calibrate", "validate"])
    assert leaky.versus["volatility"] == "better"
    monkeypatch.setattr(Reader, "inputs", lambda reader, known: read(reader, one_bar_late(known, set(known.series))))
    assert run_inline(config, "predictor.init=none", "name=head").versus["volatility"] == "better"


@pytest.mark.slow
def test_stocknet_is_learned_and_its_band_holds(tmp_path):
    result = run_inline(tiny(tmp_path, 60, origins=500, path=str(shared("data/bars/stocknet")), lookback=32))
    assert fall(result, "finetune-tokenizer") < 0.3
    assert fall(result, "finetune-predictor") < 0.7
    assert 0.85 <= result.metrics["model"]["coverage_90"] <= 0.95
    assert {"ic", "rank_ic"} <= set(result.metrics["model"])
    assert result.metrics["model"]["pinball"] <= 1.003 * result.metrics["volatility"]["pinball"]


@pytest.mark.slow
def test_gold_is_learned(tmp_path):
    config = tiny(tmp_path, 60, origins=30, path=str(shared("data/bars/XAUUSD_1h.csv")), lookback=24)
    result = run_inline(config, "head.steps=0")
    assert fall(result, "finetune-tokenizer") < 0.3
    assert fall(result, "finetune-predictor") < 0.7
