"""A store and a model as the first release wrote them. Every later release must open them: never regenerate them.

format-1.zip holds made-up data, a config for each recipe, their one shared store, an exported Kronos model, and what
each champion predicted then.
"""

import json
import shutil
from datetime import datetime
from pathlib import Path

import pandas as pd
import pytest

import stagetune
from stagetune.training.registry.verify import verify
from tests.support.runs import plan_of, run_inline


@pytest.fixture
def old(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"), tmp_path)
    return tmp_path


def test_the_store_is_whole_and_keeps_its_history(old):
    plan = plan_of(old / "kronos/bars.yaml")
    found = verify(plan.store)
    assert found.problems == []
    assert found.artifacts > 20
    assert found.checkpoints > 0
    state = plan.registry.state()
    assert (list(state.versions), state.champion.number, state.rollback_target.number) == ([1, 2], 2, 1)
    assert state.judgements[-1].champion == 1
    plan.registry.roll_back()
    assert plan.registry.version(None).number == 1


def test_an_old_version_is_loaded_in_todays_shape(old):
    version = plan_of(old / "kronos/bars.yaml").registry.version(1)
    assert (version.recipe, version.config["recipe"]) == ("forecast", "forecast")
    assert (version.config["data"]["adjust"], version.config["predictor"]["family"]) == (False, "kronos")
    assert version.dates.trained_until == datetime(2024, 10, 8)
    assert version.dates.tested == (datetime(2024, 11, 20), datetime(2024, 12, 31))
    assert (version.split, version.tested_on_seen) == ("test", False)
    assert 0 <= version.versus_baseline.probability <= 1


@pytest.mark.parametrize("model", ["kronos/bars.yaml", "exported"])
def test_kronos_forecasts_what_it_did(old, model):
    forecast = stagetune.load(old / model, device="cpu").predict(pd.read_csv(old / "kronos/data/AAA.csv"), greedy=True)
    expected = pd.read_csv(old / "forecast.csv").select_dtypes("number")
    pd.testing.assert_frame_equal(forecast[expected.columns], expected, rtol=1e-4, check_dtype=False)


@pytest.mark.parametrize("recipe", ["translation", "causal_lm", "grapher"])
def test_the_text_models_predict_what_they_did(old, recipe):
    def rounded(value):
        return json.loads(json.dumps(value), parse_float=lambda text: pytest.approx(float(text), abs=1e-3))

    then = json.loads((old / "predictions.json").read_text())[recipe]
    (config,) = (old / recipe).glob("*.yaml")
    assert then["output"]
    assert stagetune.load(config, device="cpu").predict(then["input"], **then["options"]) == rounded(then["output"])


@pytest.mark.charts
def test_a_new_model_can_start_from_the_old_champion_and_be_judged_against_it(old):
    (old / "kronos/data/BBB.csv").unlink()
    result = run_inline(old / "kronos/bars.yaml", "warm_start=true")
    assert plan_of(old / "kronos/bars.yaml").registry.version(result.version).parent == 2
    assert "champion" in result.metrics


def test_the_old_champion_can_be_refitted_and_the_format_stays(old):
    config = old / "kronos/bars.yaml"
    result = run_inline(config, "promote.refit=true", "promote.enabled=false")
    assert result.champion == 2
    assert pd.Timestamp(result.trained_until) == pd.Timestamp(pd.read_csv(old / "kronos/data/AAA.csv").timestamp.max())
    assert verify(plan_of(config).store).problems == []
    assert json.loads(next(old.rglob("stagetune-store.json")).read_text()) == {"format": 1}
