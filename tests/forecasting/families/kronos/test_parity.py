"""Our models against upstream's recorded outputs."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

from stagetune.training.forecasting.data.windows import TrainingData
from stagetune.training.forecasting.families.kronos.inputs import Scale, calendar_features
from stagetune.training.forecasting.families.kronos.model.blocks import Memory
from stagetune.training.forecasting.families.kronos.model.files import (
    in_upstream_names,
    load_predictor,
    load_tokenizer,
    save_model,
)
from stagetune.training.forecasting.families.kronos.model.tokenizer import Tokens, usage_loss
from stagetune.training.forecasting.families.kronos.objective import (
    PredictorObjective,
    TokenBatch,
    TokenizerObjective,
)
from stagetune.training.forecasting.model.family import Start
from tests.forecasting.made_up import PARITY

EXPECTED = load_file(PARITY / "expected.safetensors")
TOKENS = Tokens(EXPECTED["coarse"], EXPECTED["fine"])


class NoWindows:
    buckets = ()


NO_DATA = TrainingData(NoWindows(), NoWindows(), torch.device("cpu"))


def check(actual, name, atol=1e-5):
    torch.testing.assert_close(actual, EXPECTED[name], rtol=1e-4, atol=atol)


def check_gradients(model, loss, part):
    loss.backward()
    gradients = in_upstream_names({name: weight.grad for name, weight in model.named_parameters()}, model.shape)
    expected = json.loads((PARITY / "gradient_norms.json").read_text())[part]
    assert {name: gradient.norm().item() for name, gradient in gradients.items()} == pytest.approx(
        expected, rel=1e-4, abs=1e-5
    )


@pytest.fixture
def tokenizer():
    return load_tokenizer(PARITY / "tokenizer")


@pytest.fixture
def predictor(tokenizer):
    return load_predictor(PARITY / "predictor", tokenizer.shape)


def test_windows_and_calendar():
    bars = pd.read_csv(PARITY / "bars.csv", parse_dates=["timestamps"])
    rows = np.array([0, 3, 6])[:, None] + np.arange(31)
    values = bars.iloc[:, 1:].to_numpy()[rows]
    check(Scale.of(values[:, :24]).apply(values, 5), "windows", atol=1e-4)
    assert torch.equal(calendar_features(bars.timestamps.to_numpy()[rows]), EXPECTED["calendar"])


def test_tokens_and_reconstructions(tokenizer):
    tokens = tokenizer.encode(EXPECTED["windows"])
    assert torch.equal(tokens.coarse, TOKENS.coarse)
    assert torch.equal(tokens.fine, TOKENS.fine)
    coarse, full = tokenizer.reconstruct(tokenizer.latent(EXPECTED["windows"]))
    check(coarse, "reconstruction_coarse")
    check(full, "reconstruction_full")
    check(tokenizer.decode(tokens), "reconstruction_full")


def test_tokenizer_loss_and_gradients(tokenizer):
    objective = TokenizerObjective(NO_DATA, Start(PARITY))
    sums = objective.loss(tokenizer, EXPECTED["windows"])
    odds = sums.statistic / sums.weight
    check(sums.terms["quantizer"] / sums.weight + usage_loss(tokenizer.shape, odds), "quantizer_loss")
    loss = sums.total / sums.weight + objective.statistic_loss(odds)
    check(loss, "tokenizer_loss")
    check_gradients(tokenizer, loss, "tokenizer")


def test_logits(predictor):
    hidden = predictor(TOKENS[:, :-1], EXPECTED["calendar"][:, :-1])
    check(predictor.coarse_head(hidden), "coarse_logits")
    check(predictor.fine_logits(hidden, TOKENS.coarse[:, 1:]), "fine_logits")
    memory = Memory(*predictor.fine_keys(hidden), paths=1, steps=0)
    check(predictor.next_fine_logits(hidden[:, -1:], TOKENS.coarse[:, -1:], memory)[:, 0], "next_fine_logits")


def test_predictor_loss_and_gradients(tokenizer, predictor):
    objective = PredictorObjective(NO_DATA, Start(PARITY), tokenizer)
    sums = objective.loss(predictor, TokenBatch(TOKENS, EXPECTED["calendar"], None))
    check(sums.total / sums.weight, "predictor_loss")
    check_gradients(predictor, sums.total / sums.weight, "predictor")


@pytest.mark.parametrize("part", ["tokenizer", "predictor"])
def test_saving_gives_upstreams_files_back(part, request, tmp_path):
    save_model(request.getfixturevalue(part), tmp_path)
    ours, theirs = (load_file(folder / "model.safetensors") for folder in (tmp_path, PARITY / part))
    torch.testing.assert_close(ours, theirs, rtol=1e-6, atol=0)
    assert json.loads((tmp_path / "config.json").read_text()) == json.loads((PARITY / part / "config.json").read_text())
