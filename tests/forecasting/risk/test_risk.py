"""On normal returns of 1% a day with known correlations, whose risk can be worked out."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import stagetune
from stagetune.cli.main import app
from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.model.paths import paths_through
from stagetune.training.forecasting.model.quantiles import deviation
from stagetune.training.forecasting.scoring.breaches import Breaches, Line, Record
from stagetune.training.forecasting.scoring.portfolio import value_at_risk
from tests.forecasting.made_up import write_config, write_data
from tests.forecasting.predict.test_joint import bars_of, like, noise
from tests.support.runs import run_inline, stage

DAYS = pd.bdate_range(end="2024-12-31", periods=1200)
MOVES = {"A": noise(0, 1200), "B": like(noise(0, 1200), 0.8, 1), "C": noise(2, 1200)}
EQUAL = dict.fromkeys(MOVES, 1 / 3)


def frames():
    return {symbol: bars_of(symbol, moves, DAYS) for symbol, moves in MOVES.items()}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    write_data(folder := tmp_path_factory.mktemp("risk"), frames())
    data = {"lookback": 30, "horizon": 4, "split": {"validation": 0.1, "test": 0.2}}
    sections = {"predictor": {"init": "none"}, "validate": {"origins": 1000}, "promote": {"refit": True}}
    config = write_config(folder, data=data, **sections)
    return config, run_inline(config)


@pytest.fixture
def risk(trained, tmp_path):
    def measured(weights, bars=None, **options):
        write_data(tmp_path, bars or frames())
        return stagetune.risk(trained[0], weights, {"data.path": str(tmp_path / "data")}, **options)

    return measured


@pytest.fixture(scope="module")
def replayed(trained):
    return stagetune.risk(trained[0], EQUAL, start="2000-01-01")


@pytest.mark.parametrize(
    ("weights", "variance"), [({"A": 1, "B": 1}, 3.6), ({"A": 1, "B": -1}, 0.4), ({"A": 1, "C": -2}, 5)]
)
def test_the_figures_are_those_of_the_known_distribution(risk, weights, variance):
    found, deviations = risk(weights, level=0.95), 0.01 * np.sqrt(variance * np.arange(1, 5))
    for name, factor in (("volatility", 1), ("var", 1.645), ("es", 2.063)):
        assert found[name] == pytest.approx(factor * deviations, rel=0.15)


def test_one_positions_value_at_risk_is_its_own_quantile(trained, risk):
    table = stagetune.load(trained[0]).predict(frames()["A"])
    assert risk({"A": 1})["var"] == pytest.approx(1 - table.close_q01 / table.last_close, rel=0.005)
    assert risk({"A": -2})["var"] == pytest.approx(2 * (table.close_q99 / table.last_close - 1), rel=0.005)


@pytest.mark.parametrize(
    ("quantiles", "far", "shortfall", "spread"),
    [((0.6745, 1.6449, 2.3263), 3.090, 2.665, 1), ((0.7407, 2.1318, 3.7469), 7.173, 5.221, 1.414)],
    ids=["normal", "t with 4 degrees"],
)
def test_the_tails_beyond_the_quantiles_are_as_fat_as_those_before(quantiles, far, shortfall, spread):
    known = np.array([*-np.flip(quantiles), 0, *quantiles])[:, None, None]
    returns = paths_through(known, noise(0, 20_000)[None, :, None])[0, :, 0]
    for side in (returns, -returns):
        assert value_at_risk(side, 0.999) == pytest.approx(far, rel=0.02)
        assert np.sort(side)[-200:].mean() == pytest.approx(shortfall, rel=0.02)
    assert deviation(known).item() == pytest.approx(spread, rel=0.03)


def test_shares_add_up_and_a_hedges_is_negative(risk):
    shares = risk({"A": 1, "B": -0.4, "C": 0.3})["contributions"]
    assert sum(shares.values()) == pytest.approx(1)
    assert shares == pytest.approx({"A": 0.68 / 0.61, "B": -0.16 / 0.61, "C": 0.09 / 0.61}, abs=0.12)


def test_a_closed_market_adds_nothing_until_it_opens_and_a_stale_one_still_counts(risk):
    coin = bars_of("C", MOVES["C"], pd.date_range(end="2024-12-27", periods=1200))
    bars = {"A": frames()["A"][:-2], "B": frames()["B"][:-40], "C": coin}
    found = risk({"A": 1, "C": 0.1}, bars)
    assert found["contributions"] == {"A": 0, "C": 1}
    assert found["volatility"][1] < 0.002 < 0.008 < found["volatility"][2]
    assert any("step 3" in warning and f"{found['var'][2]:.2%}" in warning for warning in found["warnings"])
    stale = risk({"A": 1, "B": 1}, bars)
    assert stale["volatility"][0] > 0.016
    assert any("B" in warning.split() or "B." in warning.split() for warning in stale["warnings"])


def test_the_replay_covers_the_held_out_bars_and_counts_what_came(replayed):
    record = pd.read_csv(replayed["record"], parse_dates=["timestamp"])
    returns = pd.DataFrame({symbol: bars.close.pct_change() for symbol, bars in frames().items()}).mean(axis=1)
    assert record.timestamp.tolist() == DAYS[-239:].tolist()
    assert record.loss.to_numpy() == pytest.approx(-returns[-239:])
    assert record.historical_var_95.iloc[-1] == pytest.approx(np.quantile(-returns[-251:-1], 0.95, method="hazen"))
    assert record.model_var_99.mean() == pytest.approx(2.326 * 0.01 * np.sqrt(4.6) / 3, rel=0.1)
    assert (replayed["days"], replayed["breaches"]) == (239, (record.loss > record.model_var_99).sum())


def test_a_run_reports_the_same_for_equal_weights(trained, replayed):
    ours = pd.read_parquet(Path(stage(trained[1], "validate").path, "risk.parquet"))
    theirs = pd.read_csv(replayed["record"], parse_dates=["timestamp"])[: len(ours)]
    pd.testing.assert_frame_equal(ours, theirs, check_dtype=False)
    found = trained[1].document()["risk"]
    assert (found["days"], found["breaches"]) == (236, (ours.loss > ours.model_var_99).sum())


def test_a_replayed_figure_owes_nothing_to_later_bars_even_in_another_zone(risk):
    hours = pd.date_range(end="2025-03-01", periods=200, freq="h", tz="UTC")

    def record(later):
        moves = np.where(np.arange(200) < 190, [MOVES["A"][:200], MOVES["B"][:200]], later)
        zones = {"A": "Asia/Tokyo", "B": "America/New_York"}
        bars = {
            symbol: bars_of(symbol, own, hours.tz_convert(zones[symbol]))
            for symbol, own in zip(zones, moves, strict=True)
        }
        return pd.read_csv(risk({"A": 1, "B": 1}, bars, start="2025-02-27")["record"])

    calm, crash = record(0.1), record(-5)
    pd.testing.assert_frame_equal(calm.drop(columns="loss")[:-9], crash.drop(columns="loss")[:-9])
    assert crash.loss.iloc[-10] > crash.model_var_99.iloc[-10] > 0
    assert crash.timestamp.iloc[-1] == "2025-03-01 00:00:00"


def test_the_tests_of_breaches_give_the_textbooks_numbers():
    def breaches(places):
        return Breaches.of(np.isin(np.arange(250), places).astype(float), np.full(250, 0.5), 0.99)

    assert breaches([]).coverage_p == pytest.approx(2 * 0.99**250)
    assert breaches(range(0, 250, 50)).coverage_p == pytest.approx(2 * (1 - 0.8922), abs=1e-3)  # Basel's yellow zone
    assert breaches([10, 100]).clustering_p == pytest.approx(1)
    assert breaches([10, 11]).clustering_p == pytest.approx(1 - 247 * 246 / (249 * 248))
    table = pd.DataFrame({"loss": noise(0, 250), "model_var_95": 0.5, "historical_var_95": 1.645})
    assert Line.of(table, 0.95).expected == (6, 20)
    assert Record.of(table, [0.95]).verdict("The").verdict == "worse"


@pytest.mark.charts
def test_the_command(trained, tmp_path):
    (tmp_path / "book.csv").write_text("symbol,weight\nA,60\nB,40\n")
    words = ["risk", trained[0], tmp_path / "book.csv", "--level", "0.975", "--from", "2024-12-02", "seed=1", "--json"]
    found = json.loads(CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout)
    assert (found["days"], [line["level"] for line in found["lines"]]) == (21, [0.975, 0.99, 0.95])
    assert len(found["warnings"]) == 1  # on the weights' size
    assert "data:image/png" in Path(found["report"]).read_text()


def test_what_has_no_answer_is_refused(risk):
    split = frames()["B"]
    split.loc[1190:, ["open", "high", "low", "close"]] /= 4
    hourly = bars_of("B", MOVES["B"], pd.date_range(end="2024-12-31", periods=1200, freq="h"))
    for message, changed, options in [
        ("--level", {}, {"level": 99}),
        ("not a date", {}, {"start": "soon"}),
        ("nothing to replay", {}, {"start": "2025-01-01"}),
        ("different sizes", {"B": hourly}, {}),
        ("only one bar", {"B": split[-1:]}, {}),
        ("data.jumps", {"B": split}, {"start": "2024-12-01"}),
    ]:
        with pytest.raises(InputError, match=message):
            risk(EQUAL, frames() | changed, **options)
    short = risk({"B": -1}, {"B": split}, start="2024-12-01")
    assert pd.read_csv(short["record"]).loss.abs().max() < 0.05
