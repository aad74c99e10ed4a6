"""A store in use, as commit 4afaaed wrote it. Every later release must open it: never regenerate it.

format-1-live.tar.xz holds made-up data and one store: a refitted Kronos with a ledger and a replay, and a LoRA chat
model. The price files have an adjusted close that the model did not use. Beside them is what each gave then.
"""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import stagetune
from stagetune.training.registry.verify import verify
from tests.support.runs import plan_of, run_inline


@pytest.fixture
def old(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format-1-live.tar.xz"), tmp_path, filter="data")
    return tmp_path


@pytest.fixture
def then(old):
    return json.loads((old / "then.json").read_text())


def test_the_store_is_whole(old):
    found = verify(plan_of(old / "kronos/bars.yaml").store)
    assert found.problems == []
    assert found.artifacts > 20


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("model", ["served", "held-out"])
def test_the_refitted_and_the_held_out_model_forecast_what_they_did(old, model, raw):
    loaded = stagetune.load(old / "kronos/bars.yaml", device="cpu", held_out=model == "held-out")
    forecast = loaded.predict(pd.read_csv(old / "kronos/data/AAA.csv"), raw=raw, greedy=raw)
    expected = pd.read_csv(old / f"{model}{'-raw' * raw}.csv").select_dtypes("number").dropna(axis=1)
    if not raw:  # the rest of a served bar was made up then
        expected = expected.filter(like="close")
    pd.testing.assert_frame_equal(forecast[expected.columns], expected, rtol=1e-4, check_dtype=False)


@pytest.mark.parametrize("record", ["score", "replay"])
def test_the_ledger_and_the_replay_score_as_they_did_on_the_prices_of_then(old, then, record):
    tables = [old / then["replay"]["forecasts"]] if record == "replay" else []
    scored = stagetune.score(old / "kronos/bars.yaml", tables, ["data.adjust=false"])
    assert scored["scored"] == then[record]["scored"]
    assert scored["metrics"]["model"]["pinball"] == pytest.approx(then[record]["metrics"]["model"]["pinball"])


def test_no_record_is_lost_to_the_adjusted_prices(old, then):
    scored = stagetune.score(old / "kronos/bars.yaml")
    assert (scored["scored"], scored["pending"]) == (then["score"]["scored"], then["score"]["pending"])


def test_the_next_run_carries_the_old_champion_forward(old, then):
    config = old / "kronos/bars.yaml"
    result = run_inline(config, "promote.enabled=false")
    assert result.champion == 1
    assert pd.Timestamp(result.trained_until) == pd.Timestamp(pd.read_csv(old / "kronos/data/AAA.csv").Date.max())
    assert pd.Timestamp(result.trained_until) > pd.Timestamp(then["trained_until"])
    assert verify(plan_of(config).store).problems == []


def test_the_chat_model_answers_as_it_did_and_can_be_a_parent_and_a_rival(old, then):
    config = old / "chat/chat.yaml"
    assert stagetune.load(config, device="cpu").predict(then["chat"]["input"], greedy=True) == then["chat"]["output"]
    result = run_inline(config, "warm_start=true", "predictor.steps=1", "predictor.learning_rate=1e-4")
    assert "champion" in result.metrics
