"""docs/tutorial.md, run as it is written."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from stagetune.tasks.runtime.drivers import finetune
from tests.forecasting.live.schedule import tick
from tests.pages.support import site
from tests.support.paths import ROOT
from tests.support.runs import launch_inline

STEPS, NOTEBOOK = (ROOT / "docs/tutorial.md").read_text().split("## In a notebook")


def blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def test_the_notebook(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(finetune, "launch", launch_inline)
    names = {}
    for cell in blocks(NOTEBOOK, "python"):
        exec(cell, names)
    assert (names["result"]["champion"], names["result"]["trained_until"]) == (1, "2008-05-30")
    assert names["forecast"]["step"].tolist() == [1, 2, 3, 4, 5]
    assert names["record"]["scored"] == len(names["fridays"]) == 18
    assert "<table" in names["record"]._repr_html_()


@pytest.mark.slow
def test_the_commands(tmp_path):
    (tmp_path / "feed.py").write_text(blocks(STEPS, "python")[0])
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    subprocess.run(["bash", "-ec", "".join(blocks(STEPS, "sh"))], cwd=tmp_path, env=env, check=True)
    assert len(pd.read_csv(tmp_path / "forecast.csv")) == 7

    (config := tmp_path / "prices.yaml").write_text(blocks(STEPS, "yaml")[-1])
    assert Path(tick(config)["output"]).parent == tmp_path / "forecasts"
    past = site(config).get("/stagetune/prices/record.csv?symbol=GOOG").text
    assert re.findall("scored|pending", past) == ["scored", "pending"]
