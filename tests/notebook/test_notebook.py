"""The Python API with a dict and a DataFrame, and what a notebook shows of its results."""

import json
import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import stagetune
from stagetune.tasks.runtime.drivers import finetune
from tests.forecasting.made_up import stacked, walk
from tests.support.runs import launch_inline

TAG, LONG = "<img src=x onerror=alert(1)>", "Vanguard FTSE All-World UCITS ETF (USD) "
SYMBOLS = ["贵州茅台", TAG, f"{LONG}Accumulating", f"{LONG}Distributing"]
BARS = stacked({symbol: walk(300, seed) for seed, symbol in enumerate(SYMBOLS)})
CONFIG = {
    "data": {"lookback": np.int64(12), "horizon": 2},
    "predictor": {"init": "none"},
    "head": {"steps": 0},
    "promote": {"refit": False},
    "runtime": {"store": Path("store"), "device": "cpu"},
}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("notebook"))
        patch.setattr(finetune, "launch", launch_inline)
        yield stagetune.run(CONFIG, data=BARS)


def statuses(result):
    return {stage["name"]: stage["status"] for stage in result["stages"]}


def test_a_frame_is_cached_by_its_content(first):
    assert statuses(first)["calibrate"] == "ran"
    assert Path(first["model"]).is_relative_to(Path.cwd() / "store")
    again = stagetune.run(CONFIG, data=pd.concat([BARS[:7], BARS[7:]]))
    assert (statuses(again)["cache-data"], statuses(again)["validate"], again["version"]) == ("cached", "cached", 1)
    changed = BARS.assign(high=BARS.high + (BARS.index == 5))
    assert statuses(stagetune.plan(CONFIG, data=changed))["cache-data"] == "pending"


def test_a_result_is_still_a_dict_and_shows_its_numbers_as_escaped_html(first):
    for copy in (
        json.loads(json.dumps(first)),
        yaml.safe_load(yaml.safe_dump(first)),
        pickle.loads(pickle.dumps(first)),
    ):
        assert copy == first
    assert f"{first['metrics']['model']['coverage_90']:.1%}" in first._repr_html_()
    forecast = stagetune.load(CONFIG).predict(BARS[BARS.timestamp < "2024-12-20"])
    scored = stagetune.score(CONFIG, forecast, data=BARS, by="symbol")._repr_html_()
    assert "&lt;img src=x" in scored
    assert TAG not in scored


def test_load_takes_overrides(first):
    assert stagetune.load(CONFIG, overrides={"data.horizon": 1}).predict(BARS).step.max() == 1
    with pytest.raises(stagetune.InputError, match="no champion"):
        stagetune.load(CONFIG, overrides=["name=other"])
    with pytest.raises(stagetune.InputError, match="overrides"):
        stagetune.load(first["model"], overrides=["seed=1"])


@pytest.mark.charts
def test_a_plot_has_the_forecast_its_dates_every_glyph_and_whole_names(first):
    model = stagetune.load(CONFIG)
    drawing, table = model.plot(BARS, ["贵州茅台", *SYMBOLS[2:]]), model.predict(BARS)
    titles = [axes.get_title("left").replace("\n", "") for axes in drawing.axes]
    assert len(set(titles)) == 9
    [close] = [axes for axes, title in zip(drawing.axes, titles, strict=True) if title.startswith("贵州茅台, from")]
    assert close.lines[1].get_ydata()[1:] == pytest.approx(table[table.symbol == "贵州茅台"].close_q50.tolist())
    assert dict(zip(close.get_xticks(), close.get_xticklabels(), strict=True))[0].get_text() == "31 Dec\n2024"
    with warnings.catch_warnings(action="error"):  # matplotlib warns of each glyph that it draws as a box
        drawing.savefig("fans.pdf")
    assert drawing._repr_png_().startswith(b"\x89PNG")
    with pytest.raises(stagetune.InputError, match="no bars of 'ZZZ'"):
        model.plot(BARS, "ZZZ")


@pytest.mark.parametrize(
    ("config", "data", "place"),
    [(CONFIG, [1], "data"), (CONFIG, None, "config, data.path"), ({"sead": 1}, BARS, "config, sead")],
)
def test_bad_arguments_are_named(config, data, place):
    with pytest.raises(stagetune.InputError) as raised:
        stagetune.run(config, data=data)
    assert raised.value.place == place
