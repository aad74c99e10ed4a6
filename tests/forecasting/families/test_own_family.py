"""A new family needs only its own code and a line in the table."""

from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

import stagetune
from stagetune.cli.main import app
from stagetune.training.forecasting.families import FAMILIES
from stagetune.training.forecasting.folder import load_card
from stagetune.training.forecasting.recipe import RECIPE
from tests.forecasting.families.linear import WEIGHTS, Linear
from tests.forecasting.made_up import planted_cycle, write_config, write_data
from tests.support.runs import ran, run_inline, stage


@pytest.fixture
def in_the_table(monkeypatch):
    kronos = FAMILIES["kronos"]
    monkeypatch.delitem(FAMILIES, "kronos")  # it claims everything, so it has to stay last
    monkeypatch.setitem(FAMILIES, "linear", Linear("linear"))
    monkeypatch.setitem(FAMILIES, "kronos", kronos)
    for name, metric in Linear.metrics.items():  # the recipe gathers these from the table on import
        monkeypatch.setitem(RECIPE.metrics, name, metric)


@pytest.mark.usefixtures("in_the_table")
def test_a_third_family_is_trained_promoted_refitted_and_served(tmp_path):
    bars = planted_cycle(1500)
    write_data(tmp_path, {"cycle": bars})
    config = write_config(
        tmp_path,
        data={"lookback": 20, "horizon": 2},
        predictor={"init": "scratch:linear"},
        validate={"origins": 60},
        promote={"refit": True},
        runtime={"micro_batch": 32},
    )
    result = run_inline(config)
    assert {"finetune-predictor", "calibrate", "validate", "refit"} <= set(ran(result))
    assert result.promoted
    assert result.versus["volatility"] == "better"
    assert "normal_loss" in result.metrics["model"]

    trained, refitted = (Path(stage(result, name).path) for name in ("calibrate", "refit"))
    card = load_card(refitted)
    assert (card.family, card.uses_backbone) == ("linear", True)
    assert card.lineage.trained_until == bars.timestamp.iloc[-1]
    assert (refitted / "predictor" / WEIGHTS).read_bytes() != (trained / "predictor" / WEIGHTS).read_bytes()

    output = tmp_path / "forecast.csv"
    arguments = ["predict", config, tmp_path / "data", "--output", output]
    assert CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).exit_code == 0
    expected = stagetune.load(refitted).predict(bars)
    assert pd.read_csv(output).close_q50.tolist() == pytest.approx(expected.close_q50.tolist())
