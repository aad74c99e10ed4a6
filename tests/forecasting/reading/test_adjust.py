"""`data.adjust`: the four prices times Adj Close over Close."""

import numpy as np
import pandas as pd
import pytest

import stagetune
from stagetune.training.pipeline.loading import load_config
from stagetune.training.recipes import RECIPES
from tests.forecasting.reading.support import as_csv, assert_same, made_up, read, refusal, repairs, write
from tests.forecasting.reading.test_cache import run, suggested
from tests.support.runs import run_inline

PRICES = ["open", "high", "low", "close"]
ADJUSTED = made_up(60, level=36)
FACTORS = np.where(np.arange(60) < 30, 0.25, 1)
TRADED = ADJUSTED.assign(**ADJUSTED[PRICES].div(FACTORS, axis=0), **{"Adj Close": ADJUSTED.close})


@pytest.mark.parametrize("name", ["Adj Close", "adjclose", "5. adjusted close", "close_adj", "ACME.Adjusted"])
def test_a_split_is_taken_out_unless_told_not_to(tmp_path, name):
    path = write(tmp_path / "x.csv", TRADED[::-1].rename(columns={"Adj Close": name}).to_csv(index=False))
    assert_same(read(path), ADJUSTED)
    assert_same(read(path, adjust=True), ADJUSTED)
    assert_same(read(path, adjust=False), TRADED)
    assert (repairs(path, adjust=False), repairs(path)) == ({"likely_splits": 1}, {})


def test_each_symbol_of_a_wide_or_long_table_has_its_own_factors(tmp_path):
    frames = {"A": TRADED, "B": ADJUSTED.assign(**{"Adj Close": ADJUSTED.close})}
    wide = pd.concat({name: bars.set_index("timestamp") for name, bars in frames.items()}, axis=1)
    long = pd.concat(bars.assign(symbol=name) for name, bars in frames.items()).sort_values("timestamp")
    for text in (wide.to_csv(), wide.swaplevel(axis=1).sort_index(axis=1).to_csv(), long.to_csv(index=False)):
        assert_same(read(write(tmp_path / "x.csv", text), adjust=True), pd.concat([ADJUSTED] * 2))


def test_a_later_dividend_does_not_reach_back_before_until(tmp_path):
    until = str(TRADED.timestamp[44].date())
    write(tmp_path / "data/A.csv", TRADED[:45].to_csv(index=False))
    before, _ = run(tmp_path, adjust=True, until=until)
    restated = (TRADED["Adj Close"] * np.where(TRADED.index < 50, 0.98731, 1)).round(6)
    write(tmp_path / "data/A.csv", TRADED.assign(**{"Adj Close": restated}).to_csv(index=False))
    assert run(tmp_path, adjust=True, until=until)[0] == before
    assert_same(read(tmp_path / "data", adjust=True, until=until), ADJUSTED[:45])


def test_only_true_insists_on_an_adjusted_close(tmp_path):
    write(tmp_path / "data/A.csv", as_csv(ADJUSTED))
    assert not read(tmp_path / "data").attrs["adjusted"]
    assert "no file has an adjusted close" in refusal(tmp_path / "data", adjust=True)
    write(tmp_path / "data/B.csv", TRADED.to_csv(index=False))
    assert_same(found := read(tmp_path / "data"), pd.concat([ADJUSTED] * 2))
    assert found.attrs["adjusted"]
    assert load_config(RECIPES, suggested(tmp_path))[1].data.adjust == "auto"
    assert load_config(RECIPES, suggested(tmp_path, "data.adjust=false"))[1].data.adjust is False
    assert "no adjusted close in 1 file" in run(tmp_path, adjust=True)[1]["warning"]["message"]


def test_by_default_the_last_bar_is_as_it_traded(tmp_path):
    path = write(tmp_path / "x.csv", TRADED.assign(**{"Adj Close": ADJUSTED.close * 32}).to_csv(index=False))
    assert_same(read(path), ADJUSTED)
    assert read(path, adjust=True).close.tolist() == (ADJUSTED.close * 32).tolist()


def test_a_column_that_does_not_follow_the_close_adjusts_nothing(tmp_path):
    path = write(tmp_path / "x.csv", ADJUSTED.assign(**{"Adj Close": 0.01}).to_csv(index=False))
    assert_same(read(path), ADJUSTED)
    assert repairs(path) == {"odd_factors": 60}


def test_a_blank_adjusted_close_costs_no_bar(tmp_path):
    holes = TRADED.assign(**{"Adj Close": ADJUSTED.close.drop([0, 12, 59])})
    path = write(tmp_path / "x.csv", holes.to_csv(index=False))
    assert_same(read(path), ADJUSTED)
    assert_same(read(path, adjust=True), ADJUSTED.drop([0, 12, 59]))
    assert_same(read(write(path, TRADED.assign(**{"Adj Close": 0}).to_csv(index=False))), TRADED)


def test_a_model_remembers_the_adjustment_and_its_run_names_what_it_passed_over(tmp_path):
    write(tmp_path / "data/A.csv", TRADED.to_csv(index=False))
    write(tmp_path / "data/fetch.sh", "curl -O x")
    tiny = ["predictor.init=scratch:tiny", "predictor.steps=1", "tokenizer.steps=1", "runtime.micro_batch=32"]
    result = run_inline(suggested(tmp_path, *tiny, "validate.paths=2", "data.adjust=true"))
    assert "Passed over as not price files: fetch.sh." in result.warnings
    model = stagetune.load(result.model)
    assert model.predict(TRADED[:30]).last_close[0] == ADJUSTED.close[29]
    assert "split" not in model.predict(TRADED[:33])["flags"][0]
