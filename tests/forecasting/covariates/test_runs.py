"""Covariates through the pipeline: what they add, what reruns, the gate, and the forecasts that are served."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from typer.testing import CliRunner

import stagetune
from benchmarks.covariates import best_gains, losses
from benchmarks.made_up import NOISE, bars_with_events
from stagetune import InputError
from stagetune.cli.main import app
from stagetune.training.forecasting.commands.replay.policy import training_digest
from stagetune.training.forecasting.data.histories import Histories
from stagetune.training.forecasting.folder import load_card
from stagetune.training.forecasting.head.inputs import Reader
from stagetune.training.forecasting.model.statistical import Statistical
from stagetune.training.forecasting.reading.covariates.read import with_covariates
from stagetune.training.forecasting.reading.read import load_bars, units_of
from stagetune.training.forecasting.reading.settings import Reading
from stagetune.training.forecasting.scoring.evaluation import read_forecasts
from stagetune.training.forecasting.scoring.gains import gains_panel
from stagetune.training.pipeline.scores import Scores
from tests.forecasting.case import CASE
from tests.forecasting.covariates.support import BARS, EXTRA, HORIZON, LAST, ROWS, quantiles, write
from tests.forecasting.live.schedule import kept, predict_and_record, tick
from tests.forecasting.made_up import TINY_HEAD, write_data
from tests.support.facts import tells
from tests.support.runs import plan_of, ran, run_inline, stage

pytestmark = pytest.mark.usefixtures("undrawn_runs")

EVENT = {"known": ["event"]}
ALL = {"known": ["event", "kind"], "past": ["white"]}


def scored(result):
    return read_forecasts(Path(stage(result, "validate").path))


@pytest.fixture(scope="module")
def trained(tmp_path_factory, undrawn_runs):
    config = write(tmp_path_factory.mktemp("covariates"), ALL, head=TINY_HEAD, promote={"refit": True})
    return config, run_inline(config)


def test_an_event_gives_most_of_what_it_allows_and_noise_costs_nothing(tmp_path):
    rows = bars_with_events(3, 1500, seed=0)
    plain, event, noise = (
        scored(run_inline(write(tmp_path, given, rows, rows[:0], validate={"origins": 900}, name=f"run{number}")))
        for number, given in enumerate((None, EVENT, NOISE))
    )
    for target, best in best_gains(plain, rows).items():
        assert 1 - losses(event)[target] / losses(plain)[target] > 0.8 * best > 0.02
        assert losses(noise)[target] / losses(plain)[target] < 1.003


def test_the_result_has_each_columns_gain(trained):
    gains = trained[1].document()["covariates"]
    assert [gains[name]["used"] for name in ("event", "kind", "white")] == [True, False, False]
    assert 0.05 < gains["event"]["interval"][0] < gains["event"]["gain"] < gains["event"]["interval"][1]
    assert all(own["gain"] > 0 for own in gains["event"]["targets"].values())
    assert gains["white"]["gain"] == 0
    panel = gains_panel(Scores.read(Path(stage(trained[1], "validate").path)).studies["covariates"], "test")
    assert tells(" ".join(panel.table.rows[0]), "event", *(f"{end:+.1%}" for end in gains["event"]["interval"]))
    assert any(tells(line, "kind", "nothing") and tells(line, "white", "nothing") for line in trained[1].verdict)


def test_the_head_reads_the_columns_that_are_used(trained):
    card, given = load_card(Path(trained[1].model)), units_of(ROWS)
    series = with_covariates(load_bars(BARS), [given], Reading(covariates=ALL))["S0"]
    reader = Reader(Statistical(card.volatility, card.sizes, card.covariates), card.lookback, [], 0)
    inputs = reader.inputs(Histories.within(series, rows := np.arange(100, 200), HORIZON))
    events = EXTRA["event"].to_numpy()
    np.testing.assert_array_equal(inputs.own[:, -2], events[rows])
    np.testing.assert_array_equal(inputs.ahead[..., -1], events[rows[:, None] + 1 + np.arange(HORIZON)])


def test_a_forecast_is_the_one_that_was_scored(trained):
    table = scored(trained[1])
    origin = table["origin"].iloc[len(table) // 2]
    made = stagetune.load(trained[1].model).predict(BARS[BARS["timestamp"] <= origin], covariates=EXTRA, paths=1)
    expected = table[table["origin"] == origin].sort_values(["symbol", "step"])
    np.testing.assert_allclose(quantiles(made), expected[quantiles(made).columns], rtol=1e-4)


def test_a_coming_event_widens_its_own_bar_from_files_and_from_frames(trained):
    model, coming = stagetune.load(trained[0]), EXTRA["timestamp"] > LAST
    pd.testing.assert_frame_equal(model.predict(BARS), model.predict(BARS, covariates=EXTRA))
    second = EXTRA["timestamp"] == EXTRA["timestamp"][coming].iloc[1]
    quiet, loud = (
        model.predict(BARS, covariates=EXTRA.assign(event=flags)[coming][["symbol", "timestamp", "event"]])
        for flags in (0, second)
    )
    for column in ("range_q50", "volume_q50"):
        assert (loud[column] / quiet[column]).tolist() == pytest.approx([1, 3, 1] * 2, rel=0.2)
    assert (loud["volatility"] / quiet["volatility"]).tolist()[:2] == pytest.approx([1, 5**0.5], rel=0.2)
    in_one = stagetune.load(trained[1].model)
    pd.testing.assert_frame_equal(in_one.predict(ROWS), in_one.predict(BARS, covariates=EXTRA))


def test_a_frame_with_a_misspelt_column_or_symbol_is_not_passed_over_in_silence(trained):
    event = pd.DataFrame({"symbol": ["S0"], "date": LAST, "event": 1})
    frames = [event.rename(columns={"event": "events"}), event, event.assign(symbol="S0.N")]
    notes = stagetune.load(trained[1].model).predict(ROWS, covariates=frames).attrs["notes"]
    assert [any(tells(note, "Table", number) for note in notes) for number in (1, 2, 3)] == [True, False, True]


def test_a_missing_column_or_an_early_end_names_the_symbol_and_the_dates(trained):
    model, coming = stagetune.load(trained[1].model), EXTRA["timestamp"][EXTRA["timestamp"] > LAST].dt.date.tolist()
    with pytest.raises(InputError) as error:
        model.predict(ROWS.drop(columns="white"))
    assert tells(error.value.cause, "white", "S0", str(LAST.date()))
    with pytest.raises(InputError) as error:
        model.predict(ROWS[(ROWS["symbol"] == "S0") | (ROWS["timestamp"].dt.date <= coming[0])])
    assert tells(error.value.cause, "S1", str(coming[1]), str(coming[HORIZON - 1]))
    delisted = ROWS[(ROWS["symbol"] == "S0") | (ROWS["timestamp"] < "2015")]
    assert set(model.predict(delisted)["symbol"]) == {"S0", "S1"}


def test_a_list_of_events_and_a_new_category(tmp_path):
    events = EXTRA[EXTRA["event"] == 1].assign(event="earnings")[["symbol", "timestamp", "event"]]
    config = write(tmp_path, EVENT, extra=events[events["timestamp"] <= LAST])
    assert run_inline(config).document()["covariates"]["event"]["gain"] > 0.1
    model, ahead = stagetune.load(config), pd.bdate_range(LAST, periods=9)
    with pytest.raises(InputError, match="end before"):
        model.predict(BARS)
    listed = pd.DataFrame({"symbol": "S0", "date": ahead[[1, 3, 8]], "event": ["earnings", "merger", None]})
    made = model.predict(BARS, covariates=listed)
    assert (made["volume_q50"] / 1e5).tolist() == pytest.approx([3, 1, 1, 1, 1, 1], rel=0.25)
    assert any(tells(note, "event", "category", "S0") for note in made.attrs["notes"])


def test_a_changed_value_reruns_only_what_reads_it(tmp_path):
    config = CASE.write(tmp_path, data={"lookback": 12, "horizon": 2, "covariates": {"known": ["x"], "path": "x.csv"}})

    def rerun(values):
        days = pd.bdate_range("2023-11-01", periods=len(values))
        pd.DataFrame({"date": days, "x": values}).to_csv(tmp_path / "x.csv", index=False)
        return ran(run_inline(config, "warm_start=true"))

    values = np.random.default_rng(0).normal(size=400)
    rerun(values[:350])
    assert [name for name in rerun(values) if not name.startswith(("validate-", "report"))] == ["choose-covariates"]
    values[100] += 1
    assert not {"cache-data", "finetune-tokenizer", "finetune-predictor"} & set(again := rerun(values))
    assert "calibrate" in again


def test_until_leaves_later_values_out_of_the_keys(tmp_path):
    config, until = write(tmp_path, ALL), "data.until=2015-01-30"
    before = training_digest(plan_of(config, until))
    for day, is_same in (("2015-02-02", True), ("2015-01-30", False)):
        write(tmp_path, ALL, extra=EXTRA.assign(white=EXTRA["white"] + (EXTRA["timestamp"] >= day)))
        assert (training_digest(plan_of(config, until)) == before) == is_same


def test_the_champion_keeps_its_columns_for_as_long_as_the_files_have_them(tmp_path):
    config = write(tmp_path, EVENT, promote={"refit": True}, warm_start=True)
    first = run_inline(config)
    second = run_inline(config, "data.covariates.known=[flag]")
    assert (second.champion, second.versus["champion"]) == (1, "worse")
    assert second.metrics["champion"]["pinball"] == first.metrics["model"]["pinball"]
    assert load_card(Path(stage(second, "refit").path)).covariates[0].effects

    third = run_inline(write(tmp_path, None, promote={"refit": True}))
    assert third.metrics["champion"]["pinball"] == pytest.approx(third.metrics["model"]["pinball"])
    assert any("event" in warning for warning in third.warnings)
    assert len(stagetune.load(config).predict(BARS)) == 2 * HORIZON


def test_the_tick_and_a_recorded_forecast_read_the_configs_values(tmp_path):
    config = write(tmp_path, EVENT, bars=ROWS, extra=EXTRA[:0], data={"until": "2015-05-29"})
    run_inline(config)
    assert tick(config)["recorded"] == 2
    model = stagetune.load(config)
    expected = model.predict(BARS[BARS["timestamp"] <= "2015-05-29"], covariates=EXTRA)
    np.testing.assert_allclose(kept(config)["volume_q50"], expected["volume_q50"])

    ROWS.assign(event=1 - ROWS["event"]).to_csv(tmp_path / "other.csv", index=False)
    assert predict_and_record(config, bars="other.csv").exit_code == 0
    np.testing.assert_allclose(kept(config)["volume_q50"][-6:], model.predict(ROWS)["volume_q50"])


def test_a_calendars_half_days_are_learnt_and_need_no_config(tmp_path):
    import exchange_calendars

    calendar = exchange_calendars.get_calendar("XNYS", "2005-01-03", "2024-11-26")
    bars = bars_with_events(1, len(calendar.sessions), 0)[BARS.columns].assign(timestamp=calendar.sessions)
    bars["volume"] = np.random.default_rng(0).lognormal(10, 0.1, len(bars)) / np.where(
        calendar.sessions.isin(calendar.early_closes), 3, 1
    )
    result = run_inline(write(tmp_path, None, bars, data={"calendar": "XNYS"}))
    made = stagetune.load(result.model).predict(bars)
    assert made["timestamp"][1] == pd.Timestamp("2024-11-29")
    assert (made["volume_q50"] / np.exp(10)).tolist() == pytest.approx([1, 1 / 3, 1], rel=0.25)


def test_inspect_shows_coverage_and_init_lists_the_candidates(tmp_path):
    extra = EXTRA.assign(white=EXTRA["white"].where((EXTRA["symbol"] == "S0") & (EXTRA.index % 2 == 0)))
    config = write(tmp_path, ALL | {"at_close": ["white"]}, extra=extra)
    inspected = CliRunner().invoke(app, ["inspect", str(config), "--json"])
    found = json.loads(inspected.stdout)["covariates"]
    assert [found[name]["type"] for name in ("event", "kind", "white")] == ["flag", "category", "number"]
    assert [found["white"][name] for name in ("symbols", "coverage", "own_value")] == [1, 0.5, 0.25]
    assert CliRunner().invoke(app, ["inspect", str(write(tmp_path, {"past": ["whiet"]}))]).exit_code != 0

    write_data(tmp_path, {"all": ROWS[[*BARS.columns, "event", "white"]]})
    CliRunner().invoke(app, ["init", str(tmp_path / "data"), "-o", str(made := tmp_path / "made.yaml")])
    suggested = yaml.safe_load(made.read_text().replace("# covariates", "covariates"))
    assert suggested["data"]["covariates"] == {"past": ["event", "white"]}
