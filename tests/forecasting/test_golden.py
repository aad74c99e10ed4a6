"""What each stage writes. If a test fails on purpose, bump that stage's version, or old stores keep the old output.

Tolerances are for other CPUs' rounding. They are widest where tokens are sampled, since rounding can tip one over.
"""

import hashlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

from stagetune.training.engine.randomness import uniform
from stagetune.training.forecasting.families.kronos.network import KronosNetwork
from stagetune.training.forecasting.model.calibration import sample_quantiles
from stagetune.training.forecasting.model.network import Distribution
from stagetune.training.forecasting.model.quantiles import QUANTILES
from stagetune.training.forecasting.model.targets import TARGETS
from stagetune.training.forecasting.scoring.scorecard import Scorecard
from tests.forecasting.case import CASE
from tests.forecasting.data.support import DAYS, Built
from tests.support.runs import files_of, run_inline, stage


def digest(files):
    return hashlib.sha256(b"".join(name.encode() + files[name] for name in sorted(files))).hexdigest()[:16]


def test_cache_data(small_run):
    assert digest(files_of(small_run[1], "cache-data")) == "e53fb4950210e2cd"


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        pytest.param({"horizon": 4}, "38b0dac86b15b96b", id="auto, a tenth"),
        pytest.param({"horizon": 1}, "5a3c86822fbadcbd", id="auto, thirty horizons"),
        pytest.param({"split": {"validation": 0.123, "test": "12w"}, "clip": 4}, "50abde7ff4b57705", id="share, span"),
        pytest.param({"split": {"validation": "2022-03-01", "test": 0}}, "4e5f67da2d3a1e62", id="date, no test"),
    ],
)
def test_build_buckets(tmp_path, settings, expected):
    # The longest pause is a little over a year old, so the next longest is the one to report.
    weekdays = np.delete(DAYS, [*range(610, 625), *range(650, 657)])
    weekdays = weekdays[np.is_busday(weekdays.astype("datetime64[D]"))]
    times = [weekdays, weekdays[300::2] + np.timedelta64(8, "h"), weekdays[:200], weekdays[-20:]]
    built = Built(tmp_path, times, lookback=[16, 300, 900], **settings)
    assert digest({path.name: path.read_bytes() for path in built.folder.iterdir()}) == expected


def test_probe_batch_size(small_run):
    _, result = small_run
    assert stage(result, "probe-batch-size").summary.startswith("micro-batch: tokenizer 6, predictor 6")
    assert digest(files_of(result, "probe-batch-size")) == "3b7fece53cb69365"


@pytest.mark.parametrize(
    ("part", "metric", "loss", "norm", "other_files"),
    [
        ("tokenizer", "reconstruction", pytest.approx(2.0704, rel=1e-3), 12.8993, "9e07e1edc4abcd99"),
        ("predictor", "token_loss", pytest.approx(2.1264, rel=3e-3), 21.0147, "7753e8c74f2cee07"),
    ],
)
def test_finetune(small_run, part, metric, loss, norm, other_files):
    _, result = small_run
    name = f"finetune-{part}"
    weights = load_file(Path(stage(result, name).path, "model.safetensors"))
    floats = torch.cat([tensor.flatten() for tensor in weights.values() if tensor.is_floating_point()])
    assert result.metrics["model"][metric] == loss
    assert floats.double().norm().item() == pytest.approx(norm, rel=1e-4)
    assert digest({k: v for k, v in files_of(result, name).items() if not k.endswith("safetensors")}) == other_files


def test_finetune_head(small_run):
    folder = Path(stage(small_run[1], "finetune-head").path)
    rows = map(json.loads, (folder / "_log/metrics.jsonl").read_text().splitlines())
    start, *_, last = (row["metrics"]["loss"] for row in rows if row["kind"] == "validation")
    assert [start, last] == pytest.approx([0.20033, 0.20157], rel=5e-4)
    assert digest({"shape": (folder / "config.json").read_bytes()}) == "f552c158c4da7086"


def test_calibrate(small_model):
    card = json.loads((small_model / "stagetune.json").read_text())
    fitted, volatility = card.pop("calibration"), card.pop("volatility")
    none, sizes = {"centre": 0, "spread": 0, "width": [1]}, card.pop("sizes")
    assert card.pop("weights") == dict.fromkeys(TARGETS, dict.fromkeys(["head", "alone", "backbone"], none))
    assert [card.pop(key) for key in ("has_head", "backbone_gives", "signal_is_real")] == [True, "view", None]
    sums = [np.abs(sizes[name][part]).sum() for name in ("range", "volume") for part in ("centre", "spread", "shape")]
    assert sums == pytest.approx([1.0934, 2.1272, 22.622, 1.1598, 2.3244, 19.722], rel=1e-4)
    assert [card.pop(key) for key in ("adjust", "jumps", "tested_on_seen_bars")] == ["auto", "ask", False]
    assert (card.pop("family"), card["recipe"]) == ("kronos", "forecast")
    card["recipe"] = "kronos"
    assert card["lineage"].pop("cutoff") is None
    assert [np.sum(volatility["weights"]), volatility["shape"][-1][-1]] == pytest.approx([2.3728, 3.1285], rel=1e-4)
    assert digest({"card": json.dumps(card).encode()}) == "49c007bf141eeac7"
    assert fitted["widths"]["90"][0][-1] == pytest.approx(17.542, rel=3e-2)
    means = [np.mean(values) for values in (fitted["stretch"], fitted["blend"], *fitted["widths"].values())]
    assert means == pytest.approx([13.454, 0.01074, 9.3528, 20.199, 25.1], rel=3e-2)


def test_validate(small_run):
    _, result = small_run
    folder = Path(stage(result, "validate").path)
    kept, scores = pd.read_parquet(folder / "forecasts.parquet"), json.loads((folder / "scores.json").read_text())
    assert digest({"origins": kept[["symbol", "origin", "step"]].to_csv().encode()}) == "e8b82b74deb2d408"
    exact = [metrics[name] for metrics in (scores["baseline"], scores["metrics"]) for name in ("pinball", "crps")]
    assert exact == pytest.approx([0.0021986, 0.0049627, 0.0021891, 0.0049543], rel=1e-4)
    sizes = [own[it]["pinball"] for own in scores["targets"].values() for it in ("baseline", "metrics")]
    assert sizes == pytest.approx([0.19338, 0.18536, 0.075782, 0.071958], rel=1e-4)
    own = Scorecard(kept.assign(**{f"other_q{level:02}": kept[f"sampled_q{level:02}"] for level in QUANTILES}))
    sampled = [own.metrics["other"][name] for name in ("pinball", "crps", "mae")]
    assert sampled == pytest.approx([0.0035523, 0.008097, 0.011544], rel=1e-2)
    assert scores["versus_baseline"]["probability"] == pytest.approx(0.5545, abs=0.005)


def test_calibrate_and_validate_exactly_given_the_forecasts(tmp_path, monkeypatch):
    """Forecasts that owe nothing to the weights need no tolerance, so that even a small change shows."""

    def noise(self, batch, samples, seed, sampling):
        draws = uniform(seed, np.array([history.identity for history in batch]), samples * len(batch[0].future))
        last = np.array([history.values[-1] for history in batch])
        bars = last[:, None, None] * (0.99 + 0.02 * draws.astype(float).reshape(len(batch), samples, -1, 1))
        return Distribution(sample_quantiles(bars[..., 3]), bars)

    monkeypatch.setattr(KronosNetwork, "forecast", noise)
    result = run_inline(CASE.write(tmp_path), "tokenizer.steps=0", "predictor.steps=0", "head.steps=0")
    files = files_of(result, "calibrate", "validate")
    read = {
        name: json.loads(files[name], parse_float=lambda number: f"{float(number):.6g}")
        for name in ("calibrate/stagetune.json", "validate/forecasts.json", "validate/scores.json")
    }
    for metric in ("reconstruction", "token_loss"):
        del read["validate/scores.json"]["metrics"][metric]
    found = [digest({name: json.dumps(content).encode()}) for name, content in read.items()]
    assert found == ["add56bd2d5e4afea", "3e1d44e673607a65", "43a4a794ccab4286"]
