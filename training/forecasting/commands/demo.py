"""The demo's data and config: the daily GOOG bars that ship with matplotlib, and the tiny presets."""

from pathlib import Path

import numpy as np
from matplotlib import cbook

_COLUMNS = ("date", "open", "high", "low", "close", "volume")
_CONFIG = """\
# A toy-sized model on four years of daily GOOG bars. It shows the pipeline; do not trade on it.
name: demo-kronos
data:
  path: GOOG.csv
  lookback: 48
  horizon: 5
tokenizer: {steps: 120}
predictor: {init: "scratch:tiny", steps: 150}
head: {steps: 200, batch_size: 128}
"""


def write_demo(folder: Path) -> Path:
    with np.load(str(cbook.get_sample_data("goog.npz", asfileobj=False))) as sample:
        bars = sample["price_data"]
    lines = [",".join(_COLUMNS), *(",".join(str(bar[column]) for column in _COLUMNS) for bar in bars)]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "GOOG.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
    config = folder / "demo-kronos.yaml"
    config.write_text(_CONFIG, encoding="utf-8")
    return config
