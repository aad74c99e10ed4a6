import numpy as np
import pandas as pd

from benchmarks.made_up import bars_with_events
from tests.forecasting.made_up import write_config

HORIZON = 3
ROWS = bars_with_events(2, 900, seed=1, ahead=8)
BARS = ROWS.dropna()[["symbol", "timestamp", "open", "high", "low", "close", "volume"]]
EXTRA = ROWS.drop(columns=BARS.columns[2:])
LAST = BARS["timestamp"].max()


def write(folder, covariates, bars=BARS, extra=EXTRA, **sections):
    """The bars in one file, and the covariates in another."""
    for name, frame in {"data": bars, "extra": extra}.items():
        (folder / name).mkdir(exist_ok=True)
        frame.to_csv(folder / name / "all.csv", index=False)
    data = {"lookback": 30, "horizon": HORIZON, "split": {"validation": 0.15, "test": 0.2}} | sections.pop("data", {})
    data["covariates"] = covariates and {"path": "extra", **covariates}
    return write_config(
        folder, **{"data": data, "predictor": {"init": "none"}, "validate": {"origins": 120}} | sections
    )


def quantiles(table: pd.DataFrame):
    return table.filter(regex=r"_q\d\d$")


def warned(rows):
    """A past column that truly helps: a noisy word of the next bar's event."""
    coming = rows.groupby("symbol")["event"].shift(-1).fillna(0)
    return rows[["symbol", "timestamp"]].assign(warning=coming + np.random.default_rng(1).normal(0, 0.2, len(rows)))
