"""Forecasts of untouched models, beside the package's own."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from chronos import BaseChronosPipeline, Chronos2Pipeline
from safetensors.torch import load_file, save_file

import stagetune
from stagetune.training.forecasting.model.quantiles import QUANTILES
from stagetune.training.sources.hub import hub_source
from tests.forecasting.made_up import walk

COLUMNS = [f"close_q{quantile:02}" for quantile in QUANTILES]
FRAMES = {"AAA": walk(40, seed=1), "BBB": walk(40, seed=2, step=0.05)}


def forecast(model, frames, **options):
    return model.predict(pd.concat([bars.assign(symbol=symbol) for symbol, bars in frames.items()]), **options)


def packages_own(folder, bars, steps):
    pipeline, closes = BaseChronosPipeline.from_pretrained(folder), bars["close"].to_numpy()
    if not isinstance(pipeline, Chronos2Pipeline):
        return pipeline.predict_quantiles(torch.tensor(closes), steps, [level / 100 for level in QUANTILES])[0][0]
    others = {"volume": bars["volume"].to_numpy(), "range": (bars["high"] - bars["low"]).to_numpy()}
    (own,) = pipeline.predict([{"target": closes, "past_covariates": others}], steps)
    ordered = own[0].sort(0).values  # a random model's quantiles cross
    return ordered[[pipeline.quantiles.index(level / 100) for level in QUANTILES]].T


@pytest.mark.filterwarnings("ignore:We recommend keeping")
@pytest.mark.parametrize(("kind", "steps"), [("bolt", 3), ("bolt", 70), ("2", 3), ("2", 10)])  # one pass, and more
def test_an_untouched_model_gives_the_packages_quantiles(chronos2, kind, steps):
    published = chronos2 if kind == "2" else hub_source("amazon/chronos-bolt-tiny", "init").folder()
    ours = forecast(stagetune.load(published), FRAMES, horizon=steps, raw=True)
    theirs = np.concatenate([packages_own(published, bars, steps) for bars in FRAMES.values()])
    np.testing.assert_allclose(ours[COLUMNS], theirs, rtol=1e-5)


def test_a_symbol_does_not_depend_on_its_company(published):
    model = stagetune.load(published)
    alone, together = (forecast(model, frames, horizon=3) for frames in ({"AAA": FRAMES["AAA"]}, FRAMES))
    pd.testing.assert_frame_equal(alone, together[:3], rtol=1e-5)
    assert (alone["high"] >= alone[["open", "close"]].max(axis=1)).all()


@pytest.mark.parametrize("column", ["volume", "high"])
def test_only_chronos_2_sees_volume_and_range(bolt, chronos2, column):
    bars = FRAMES["AAA"]
    changed = bars.assign(**{column: bars[column] * np.linspace(1, 2, len(bars))})
    for folder, sees in ((bolt, False), (chronos2, True)):
        before, after = (forecast(stagetune.load(folder), {"AAA": it})["close_q50"] for it in (bars, changed))
        assert before.equals(after) != sees


@pytest.mark.parametrize("option", [{"greedy": True}, {"top_p": 0.5}, {"temperature": 2}, {"return_paths": True}])
def test_options_that_need_sampled_paths_are_refused(bolt, option):
    with pytest.raises(stagetune.InputError, match="samples paths"):
        forecast(stagetune.load(bolt), FRAMES, **option)


def test_bolt_says_where_its_quantiles_end(bolt):
    assert "from 10% to 90%" in " ".join(forecast(stagetune.load(bolt), FRAMES, raw=True).attrs["notes"])


def test_other_kinds_and_damaged_models_are_refused(bolt, tmp_path):
    folder = shutil.copytree(bolt, tmp_path / "model")
    weights = load_file(folder / "model.safetensors")
    save_file({name: it for name, it in weights.items() if "final_layer" not in name}, folder / "model.safetensors")
    with pytest.raises(stagetune.InputError, match="2 weights are missing"):
        stagetune.load(folder)
    config = json.loads((folder / "config.json").read_text()) | {"architectures": ["T5ForConditionalGeneration"]}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(stagetune.InputError, match=r"(?s)T5ForConditionalGeneration.*Chronos-Bolt or Chronos-2"):
        stagetune.load(folder)
