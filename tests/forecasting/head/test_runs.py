"""What the head learns, what is served of it, and when it is trained again."""

import gc
import shutil
import weakref
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import stagetune
from stagetune.training.forecasting.families.kronos.network import KronosNetwork
from stagetune.training.forecasting.folder import Ladder, load_card
from stagetune.training.forecasting.head.network import Head
from stagetune.training.forecasting.model.targets import TARGETS, VOLUME_TARGET
from tests.forecasting.case import CASE
from tests.forecasting.head.support import (
    MARKET,
    from_rows,
    ladder_of,
    loss,
    scored,
    scrambled,
    series_of,
    versus_statistical,
    write_without_backbone,
)
from tests.forecasting.made_up import market, stacked, write_data
from tests.support.facts import tells
from tests.support.faults import killed_and_resumed
from tests.support.runs import files_of, ran, run_inline, stage

pytestmark = pytest.mark.xdist_group("market")
HEAD = "finetune-head"
QUANTILES = r"^(close|range|volume)_q\d\d$"


def weights(folder, part):
    return Path(folder, part, "model.safetensors").read_bytes()


def test_the_head_learns_what_the_other_symbols_tell_and_its_bands_hold(market_run):
    _, result = market_run
    assert ran(result)[:4] == ["cache-data", "build-buckets", HEAD, "calibrate"]
    assert versus_statistical(result)["volume"] == "better"
    volume = result.targets["volume"].metrics
    assert volume["model"]["pinball"] < 0.98 * volume["statistical"]["pinball"] < 0.95 * volume["baseline"]["pinball"]
    for own in (result, *result.targets.values()):
        assert 0.87 <= own.metrics["model"]["coverage_90"] <= 0.93


@pytest.mark.parametrize("prefix", ["", "new "], ids=["known", "unknown"])
def test_company_helps_and_a_symbol_without_it_is_no_worse_than_its_statistical_model(market_run, prefix):
    ladder, rows = ladder_of(market_run[1].model), np.arange(100, 1500, 2)
    series = [series_of(prefix + symbol, bars) for symbol, bars in market(6, 1510, seed=1).items()]
    alone, together = from_rows(series, rows), from_rows(series, rows, series)
    shares = [loss(ladder.served, alone, each) / loss(ladder.statistical, alone, each) for each in TARGETS.values()]
    assert max(shares) < 1.003
    with_company, without = (loss(ladder.served, each, VOLUME_TARGET) for each in (together, alone))
    assert with_company < 0.98 * without


def test_a_head_that_learnt_from_one_symbol_reads_no_others(tmp_path):
    ladder = scrambled(run_inline(write_without_backbone(tmp_path, market(1, 300))).model)
    series, rows = [series_of(*each) for each in market(3, 300).items()], np.array([250])
    alone, together = (ladder.head.forecast(from_rows(series, rows, company)).quantiles for company in ((), series))
    np.testing.assert_array_equal(alone[VOLUME_TARGET], together[VOLUME_TARGET])


def test_it_starts_as_the_statistical_model(market_run):
    model = ladder_of(market_run[1].model).model
    ladder = Ladder(replace(model, head=Head(model.head.shape).eval()))
    series = [series_of(*each) for each in MARKET.items()]
    histories = from_rows(series, np.arange(30, 1900, 100), series)
    for target, quantiles in ladder.statistical.forecast(histories).quantiles.items():
        np.testing.assert_allclose(ladder.head.forecast(histories).quantiles[target], quantiles, rtol=1e-9)


def test_predict_serves_what_validate_scored(market_run):
    config, result = market_run
    table, model, bars = scored(result), stagetune.load(config, held_out=True), stacked(MARKET)
    for origin in (table.origin.min(), table.origin.max()):
        expected = table[table.origin == origin].set_index(["symbol", "step"]).filter(regex=QUANTILES)
        served = model.predict(bars[bars.timestamp <= origin]).set_index(["symbol", "step"])
        assert expected.shape == (12, 17)
        np.testing.assert_allclose(served.loc[expected.index, expected.columns], expected, rtol=1e-4)
    alone = model.predict(bars[(bars.timestamp <= origin) & (bars.symbol == "S0")])
    assert alone.volume_q50.tolist() != pytest.approx(served.volume_q50["S0"].tolist(), rel=1e-3)


def test_no_held_out_bar_reaches_the_head_and_the_refit_learns_from_them(market_run, config):
    frames = {symbol: bars.copy() for symbol, bars in MARKET.items()}
    for bars in frames.values():
        bars.loc[1200:, "volume"] *= 2
    write_data(config.parent, frames)
    first, second = market_run[1], run_inline(config, "name=changed")
    assert weights(second.model, "head") == weights(first.model, "head")
    refitted = [stage(result, "refit").path for result in (first, second)]
    assert len({weights(folder, "head") for folder in (first.model, *refitted)}) == 3

    twin, copy = ladder_of(first.model), ladder_of(refitted[0])
    assert copy.model.card.weights == twin.model.card.weights
    assert copy.model.card.sizes != twin.model.card.sizes
    series = [series_of(*each) for each in market(6, 1000, seed=1).items()]
    histories = from_rows(series, np.arange(100, 990), series)
    assert loss(copy.served, histories, VOLUME_TARGET) < 1.003 * loss(twin.served, histories, VOLUME_TARGET)


def test_no_steps_give_exactly_the_statistical_model(market_run, config):
    result = run_inline(config, "head.steps=0", "name=plain", "promote.refit=false")
    assert stage(result, HEAD).status == "skipped"
    assert not Path(result.model, "head").exists()
    plain, with_head = scored(result), scored(market_run[1])
    for column in plain.filter(regex=QUANTILES):
        statistical = column.replace("_q", "_statistical_q").replace("close_statistical", "volatility")
        assert plain[column].tolist() == with_head[statistical].tolist()


def test_the_targets_rerun_the_head_and_what_follows_but_no_backbone(tmp_path):
    config = CASE.write(tmp_path)
    run_inline(config, "name=a")
    assert ran(run_inline(config, "name=a", "data.targets=[volume,close,range]")) == []
    fewer = run_inline(config, "name=b", "data.targets=[close,volume]")
    assert ran(fewer)[:3] == [HEAD, "calibrate", "validate"]
    assert list(fewer.targets) == ["volume"]
    closes = run_inline(config, "name=c", "data.targets=[close]")
    assert (closes.targets, list(load_card(Path(closes.model)).weights)) == ({}, ["close"])
    with pytest.raises(stagetune.InputError, match=r"(?s)data\.targets.*close"):
        run_inline(config, "data.targets=[range]")


def test_a_backbone_that_knows_more_than_the_head_earns_a_weight_and_is_refitted(tmp_path, monkeypatch):
    config = CASE.write(tmp_path)
    frames = market(2, 700, shared=0)
    write_data(tmp_path, {"AAA": frames["S0"], "BBB": frames["S1"]})
    volumes = pd.concat([bars.set_index("timestamp").volume for bars in frames.values()], axis=1, keys=["AAA", "BBB"])
    coming = np.log(volumes / 1000).shift(-1, fill_value=0)

    def foresight(self, batch):
        known = np.array([coming.at[history.times[-1], history.symbol] for history in batch])
        return np.tile(np.column_stack([known, -known, np.ones_like(known), -np.ones_like(known)]), 8)

    monkeypatch.setattr(KronosNetwork, "view", foresight)
    head = "head={steps: 80, batch_size: 128, views: 1000, validate_every: 80, learning_rate: 0.003}"
    result = run_inline(config, head, "data.horizon=1", "validate.origins=200", "promote.refit=true")
    volume, card = result.targets["volume"], load_card(Path(result.model))
    assert card.weights["volume"].backbone.centre > 0.5
    assert volume.versus["statistical"] == "better"
    assert volume.metrics["model"]["pinball"] < 0.8 * volume.metrics["head"]["pinball"]
    assert not any("earned no weight" in warning for warning in result.warnings)
    for part in ("predictor", "head"):
        assert weights(stage(result, "refit").path, part) != weights(result.model, part)


def test_a_backbone_that_earns_nothing_is_neither_refitted_nor_run(tmp_path, monkeypatch):
    result = run_inline(config := CASE.write(tmp_path), "promote.refit=true")
    assert weights(stage(result, "refit").path, "predictor") == weights(result.model, "predictor")
    assert any(tells(warning, "no weight", "predictor.init", "none") for warning in result.warnings)
    for method in ("view", "forecast"):
        monkeypatch.setattr(KronosNetwork, method, None)
    assert len(stagetune.load(config).predict(pd.read_csv(tmp_path / "data/AAA.csv"))) == 2


def test_a_warm_start_trains_a_new_head_and_not_the_refitted_one(market_run, config):
    """That one has learnt from the bars that are to weigh and judge its successor."""
    result = run_inline(config, "warm_start=true", "promote.refit=false", force=[HEAD])
    assert HEAD in ran(result)
    assert weights(result.model, "head") == weights(market_run[1].model, "head")


def test_a_killed_head_resumes_to_the_same_bytes(market_run, tmp_path):
    config = shutil.copytree(market_run[0].parent, tmp_path / "copy", ignore=lambda *_: [".stagetune"]) / "bars.yaml"
    resumed = killed_and_resumed(config, HEAD, 50, "runtime.checkpoint_every=15", "promote.refit=false")
    stages = (HEAD, "calibrate", "validate")
    assert files_of(resumed, *stages) == files_of(market_run[1], *stages)
    assert ladder_of(resumed.model).model.head.steps.output.weight.any()  # so it is not the start that was kept


def test_a_batch_is_freed_as_soon_as_it_is_forecast(market_run):
    series = [series_of(symbol, bars) for symbol, bars in MARKET.items()]
    ladder, batch = ladder_of(market_run[1].model), from_rows(series, np.arange(100, 110), series)[np.arange(20)]
    gc.disable()
    try:
        ladder.served.forecast(batch)
        assert batch.made
        batch = weakref.ref(batch)
        assert batch() is None
    finally:
        gc.enable()
