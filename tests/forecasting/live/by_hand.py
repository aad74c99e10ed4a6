"""Scores worked out with nothing of the product's."""

from statistics import NormalDist

import numpy as np
import pandas as pd

LEVELS = (5, 25, 50, 75, 95)


def scores_by_hand(forecasts, closes, lookback):
    """`closes` has a Series for each symbol, indexed by time. Returns how many are pending, and each step's scores."""
    rows, pending = [], 0
    for (symbol, origin), steps in forecasts.groupby(["symbol", "origin"]):
        series = closes[symbol]
        at = series.index.get_loc(pd.Timestamp(origin))
        if at + steps.step.max() >= len(series):
            pending += 1
            continue
        usual = np.sqrt((series.iloc[max(0, at + 1 - lookback) : at + 1].pct_change() ** 2).mean())
        for row in steps.itertuples():
            actual = series.iloc[at + row.step] / series.iloc[at] - 1
            ours = {level: getattr(row, f"close_q{level:02}") / row.last_close - 1 for level in LEVELS}
            walk = {level: NormalDist().inv_cdf(level / 100) * usual * row.step**0.5 for level in LEVELS}
            rows.append(
                {"symbol": symbol, "origin": origin, "step": row.step, "median": ours[50], "actual": actual}
                | {"pinball": pinball(ours, actual), "walk": pinball(walk, actual), "mae": abs(ours[50] - actual)}
                | {"below_05": actual < ours[5], "above_95": actual > ours[95]}
            )
    return pending, pd.DataFrame(rows)


def pinball(quantiles, actual):
    return np.mean([(level / 100 - (actual < value)) * (actual - value) for level, value in quantiles.items()])


def assert_agrees(document, forecasts, closes, lookback):
    pending, rows = scores_by_hand(forecasts, closes, lookback)
    assert (document["scored"], document["pending"]) == (rows.groupby(["symbol", "origin"]).ngroups, pending)
    for name in ("pinball", "mae", "below_05", "above_95"):
        np.testing.assert_allclose(document["metrics"]["model"][name], rows[name].mean(), rtol=1e-6)
    np.testing.assert_allclose(document["metrics"]["baseline"]["pinball"], rows.walk.mean(), rtol=1e-6)
    np.testing.assert_allclose(
        document["skill"]["baseline"]["skill"], 1 - rows.pinball.sum() / rows.walk.sum(), atol=1e-6
    )
    return rows
