"""Published weights may know the bars before their cutoff, so those earn them nothing."""

import json
import shutil
from datetime import date
from pathlib import Path

import numpy as np
import pytest

import stagetune
from stagetune.flows.sequential_finetune import train
from stagetune.tasks.validate import rank
from stagetune.training.forecasting.families import FAMILIES, family_of
from stagetune.training.forecasting.families.kronos.network import KronosNetwork
from stagetune.training.forecasting.folder import load_card
from stagetune.training.forecasting.model.calibration import sample_quantiles
from stagetune.training.forecasting.model.network import Distribution
from stagetune.training.registry.registry import Change, State
from stagetune.training.report.versions import version_rows
from stagetune.training.store.migration import Events
from tests.forecasting.made_up import PARITY, walk, write_config, write_data
from tests.support.charts import blank_charts
from tests.support.facts import tells
from tests.support.runs import plan_of, ran, run_inline, run_of

BARS = walk(400, end="2019-12-31")


@pytest.fixture(scope="module")
def old_bars(tmp_path_factory):
    """The config and its first run, with a network that knows every bar by heart."""
    closes = BARS.set_index("timestamp")["close"]

    def by_heart(self, batch, samples, seed, sampling):
        known = np.array([closes.reindex(history.future, method="nearest") for history in batch])
        paths = known[:, None, :, None] * np.linspace(0.999, 1.001, samples)[:, None, None] * np.ones(6)
        return Distribution(sample_quantiles(paths[..., 3]), paths)

    write_data(folder := tmp_path_factory.mktemp("cutoff"), {"AAA": BARS})
    config = write_config(
        folder,
        data={"lookback": 12, "horizon": 2},
        tokenizer={"steps": 0},
        predictor={"init": str(PARITY), "steps": 1, "batch_size": 4},
        promote={"refit": True},
        runtime={"micro_batch": 4},
    )
    with blank_charts(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(KronosNetwork, "forecast", by_heart)
        patch.setattr(type(FAMILIES["kronos"]), "gives", "closes")  # so that its weight needs no head to be trained
        yield config, run_inline(config)


def test_a_first_run_before_the_cutoff_serves_and_scores_the_volatility_model_alone(old_bars):
    _, result = old_bars
    card = load_card(Path(result.model))
    assert (card.uses_backbone, card.calibration) == (False, None)
    assert result.metrics["model"]["pinball"] == pytest.approx(result.metrics["volatility"]["pinball"])
    assert "network" not in result.metrics
    assert not {"token_loss", "coverage_90_raw"} & set(result.metrics["model"])
    assert tells(result.verdict[1], "cannot be judged", "volatility model")
    assert result.trained_until == "2019-12-31"
    assert any(tells(warning, "seen", "2024-06-30") for warning in result.warnings)


def test_forecasts_before_the_cutoff_are_flagged_and_not_scored(old_bars):
    config, _ = old_bars
    for model in (stagetune.load(config, held_out=True), stagetune.load(PARITY)):
        assert model.predict(walk(50, end="2024-06-28"))["flags"][0] == "seen"
        assert model.predict(walk(50, end="2024-07-01"))["flags"][0] == ""
    early = stagetune.load(config, held_out=True).predict(BARS[:-5].assign(symbol="AAA"))
    assert "no calibration" not in " ".join(early.attrs["notes"])
    scored = stagetune.score(config, [early])
    assert (scored["seen"], scored["scored"]) == (1, 0)
    assert scored["verdict"] == ["No forecast can be scored."]  # and never will be


def test_the_network_alone_has_no_score_before_the_cutoff(old_bars):
    result = run_inline(old_bars[0], "calibrate.blend=false", "name=alone", "promote.refit=false")
    assert (result.metrics["model"], result.versus["baseline"]) == ({}, "unclear")
    assert tells(result.verdict[0], "2024-06-30", "used")


def test_a_stated_cutoff_trains_nothing_again_and_a_stored_weight_from_before_it_is_void(old_bars, tmp_path):
    result = run_inline(old_bars[0], "predictor.cutoff=2019-10-01", "name=stated", "promote.refit=false")
    assert ran(result)[0] == "calibrate"
    card = load_card(Path(result.model))
    assert (card.lineage.cutoff, result.versus["volatility"]) == (date(2019, 10, 1), "better")
    assert tells(Path(result.report).read_text(), 38, "validation forecasts", "backbone", 23)

    stored = shutil.copytree(result.model, tmp_path / "stored", copy_function=shutil.copyfile)
    fields = json.loads((stored / "stagetune.json").read_text())
    del fields["lineage"]["cutoff"]
    (stored / "stagetune.json").write_text(json.dumps(fields))
    assert card.weights["close"].backbone.centre > 0.5
    assert (load_card(stored).uses_backbone, load_card(stored).lineage.cutoff) == (False, date(2024, 6, 30))


def test_scores_that_were_stored_from_before_the_cutoff_are_not_shown(old_bars):
    plan = plan_of(old_bars[0])
    events = sorted(plan.store.storage.local(f"names/{plan.config.name}/events").iterdir())

    def shown(state):
        return {(bool(row.score), row.verdict) for row in version_rows(plan.recipe, state)}

    def as_first_released(**facts):
        state, upgrade = State(), Events(lambda _: {}).upgrade
        for event in (json.loads(file.read_text()) for file in events):
            if version := event["registered"]:
                del version["dates"], version["tested_on_seen"], version["config"]["data"]["jumps"]
                version["facts"] |= {} if version["is_initial"] else facts
            state.apply(Change.model_validate(upgrade(event)))
        return state

    assert plan.registry.state().champion.is_initial
    assert shown(plan.registry.state()) == {(True, "no clear difference")}
    assert shown(as_first_released()) == {(False, "tested on seen data")}
    assert shown(as_first_released(**{"Last bar calibrated on": "2024-07-01"})) == {(True, "no clear difference")}


def test_a_sweep_ranks_trials_with_and_without_a_weight_on_the_same_origins(old_bars):
    def ranked(origins):
        """Two origins are too few to earn a weight."""
        run = run_of(old_bars[0], "predictor.cutoff=2019-10-01", "name=ranked", f"validate.origins={origins}")
        written = run_of(old_bars[0], "predictor.cutoff=2019-10-01")
        made = run.execute(lambda run: rank(run, model := train(run).model, model, written.config))
        weights = made.manifests["calibrate"].notes["weights"]
        return weights["close"]["backbone"]["centre"], made.manifests["rank"].notes["seen"]

    (none, left_out), (some, as_many) = ranked(2), ranked(500)
    assert none == 0 < some
    assert left_out == as_many == 15


@pytest.mark.parametrize(
    ("init", "cutoff"), [("amazon/chronos-bolt-small", date(2024, 11, 26)), ("amazon/chronos-2", date(2025, 10, 20))]
)
def test_chronos_has_its_release_date(init, cutoff):
    assert family_of(init).cutoff(init) == cutoff
