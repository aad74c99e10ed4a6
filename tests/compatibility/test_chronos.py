"""chronos.zip holds two tiny Chronos models that 4afaaed fine-tuned on plain prices, and its forecasts with them."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import stagetune


@pytest.mark.parametrize("kind", ["bolt", "chronos2"])
def test_a_stored_model_gives_the_closes_that_it_gave(kind, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("chronos.zip"), tmp_path)
    model, bars = stagetune.load(tmp_path / kind / "model"), pd.read_csv(tmp_path / kind / "bars.csv")
    for name in ("served", "raw"):
        then = pd.read_csv(tmp_path / kind / f"{name}.csv").filter(like="close_q")
        pd.testing.assert_frame_equal(model.predict(bars, raw=name == "raw")[then.columns], then, rtol=1e-6)
