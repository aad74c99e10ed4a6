"""Sampling in bf16, beside the same models in fp32."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import stagetune
from stagetune.training.forecasting.data.histories import History
from stagetune.training.forecasting.families.kronos import network
from stagetune.training.forecasting.families.kronos.generate import Decoder
from stagetune.training.forecasting.families.kronos.model.files import load_tokenizer, save_model
from stagetune.training.forecasting.families.kronos.model.predictor import TokenPredictor
from stagetune.training.forecasting.families.kronos.model.rounded import rounded, suits_rounding
from stagetune.training.forecasting.families.kronos.model.shapes import PREDICTORS
from stagetune.training.forecasting.families.kronos.model.tokenizer import Tokens
from stagetune.training.forecasting.folder import Model
from stagetune.training.forecasting.model.network import Sampling
from stagetune.training.forecasting.reading.read import load_bars
from tests.forecasting.made_up import walk

CPU = torch.device("cpu")
with torch.device("meta"):
    pytestmark = pytest.mark.skipif(not suits_rounding(TokenPredictor(PREDICTORS["mini"]), CPU), reason="no bf16")


@pytest.fixture(scope="module")
def models():
    torch.manual_seed(0)
    tokenizer, predictor = (
        load_tokenizer("tiny"),
        TokenPredictor(replace(PREDICTORS["mini"], n_layers=2, s1_bits=8, s2_bits=8)),
    )
    predictor.initialise()
    for model in (tokenizer, predictor):
        for weight in model.eval().requires_grad_(False).parameters():
            if weight.ndim == 1:  # fresh norms and biases would hide mistakes
                weight += 0.3 * torch.randn_like(weight)
    return tokenizer, predictor


@pytest.fixture(scope="module")
def folder(models, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    for part, model in zip(("tokenizer", "predictor"), models, strict=True):
        save_model(model, folder / part)
    return folder


def test_the_odds_and_the_bars_are_those_of_fp32_up_to_rounding(models, monkeypatch):
    history, paths = Tokens(*torch.randint(256, (2, 3, 30))), Tokens(*torch.randint(256, (2, 3, 4, 5)))
    calendar = torch.ones(3, 35, 5, dtype=torch.long)

    def outputs(tokenizer, predictor):
        told, logits = iter(torch.stack([paths.coarse, paths.fine], -1).flatten(2).unbind(2)), []
        monkeypatch.setattr(f"{Decoder.__module__}.choose", lambda _, odds, __: logits.append(odds) or next(told))
        decoder = Decoder(predictor, history, calendar, torch.zeros(3, 4, 5, 2), Sampling())
        for _ in range(4):
            decoder.step()
        return *logits[-2:], tokenizer.decode_paths(history, paths)

    for ours, exact in zip(outputs(*rounded(*models)), outputs(*models), strict=True):
        assert 1e-4 < (ours - exact).norm() / exact.norm() < 0.015


def test_a_forecast_does_not_depend_on_the_symbols_beside_it(folder):
    bars = pd.concat([walk(40, seed=number).assign(symbol=f"S{number}") for number in range(9)])
    model = stagetune.load(folder, device="cpu")
    alone = model.predict(bars[bars.symbol == "S0"])
    pd.testing.assert_frame_equal(model.predict(bars)[: len(alone)], alone, rtol=1e-6)


def test_what_the_head_reads_is_that_of_fp32_up_to_rounding_whatever_is_beside_it(folder, monkeypatch):
    bars = load_bars(pd.concat([walk(40, seed=number).assign(symbol=f"S{number}") for number in range(9)]))
    batch = [History(own.symbol, own.times, own.values, own.times[:0]) for own in bars]
    backbone = Model.load(folder, CPU).backbone
    monkeypatch.setattr(network, "suits_rounding", lambda *_: False)
    ours, exact = backbone.view(batch), Model.load(folder, CPU).backbone.view(batch)
    assert 1e-4 < np.linalg.norm(ours - exact) / np.linalg.norm(exact) < 0.015
    np.testing.assert_allclose(backbone.view(batch[:1]), ours[:1], atol=1e-5)


@pytest.mark.parametrize(("options", "exact"), [({}, False), ({"raw": True}, True), ({"greedy": True}, True)])
def test_raw_and_greedy_forecasts_stay_in_fp32(folder, monkeypatch, options, exact):
    ours = stagetune.load(folder, device="cpu").predict(walk(40, seed=0), **options)
    monkeypatch.setattr(network, "suits_rounding", lambda *_: False)
    assert ours.equals(stagetune.load(folder, device="cpu").predict(walk(40, seed=0), **options)) == exact
