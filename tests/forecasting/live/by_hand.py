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


def sizes_by_hand(forecasts, bars, lookback, target):
    """The mean pinball loss of the forecasts of a size, and of the lookback's quantiles. All have their outcomes."""
    values = {symbol: size_of(own, target) for symbol, own in bars.items()}
    losses = []
    for row in forecasts.dropna(subset=f"{target}_q50").itertuples():
        own = values[row.symbol]
        at = own.index.get_loc(pd.Timestamp(row.origin))
        seen = own.to_numpy()[at + 1 - lookback : at + 1]
        floor = {"range": 0.05, "volume": 0.02}[target] * seen.mean()
        contenders = [getattr(row, f"{target}_q{level:02}") for level in LEVELS], np.percentile(seen, LEVELS)
        logs = (dict(zip(LEVELS, np.log(np.add(each, floor)), strict=True)) for each in contenders)
        losses.append([pinball(each, np.log(own.iloc[at + row.step] + floor)) for each in logs])
    return np.mean(losses, axis=0).tolist()


def size_of(bars, target):
    bars = bars.set_index("timestamp")
    before = bars.close.shift()
    return bars.volume if target == "volume" else np.log(np.fmax(bars.high, before) / np.fmin(bars.low, before))


def losses_of(document, target):
    return [document["targets"][target]["metrics"][contender]["pinball"] for contender in ("model", "baseline")]
