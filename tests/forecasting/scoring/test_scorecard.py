"""Scoring a table of forecasts, against plain calculations."""

import numpy as np
import pandas as pd
import pytest

from stagetune.training.forecasting.model.quantiles import NORMAL_SCORES, quantile_columns
from stagetune.training.forecasting.model.volatility import Volatility
from stagetune.training.forecasting.scoring.outcomes import with_baselines, with_outcomes
from stagetune.training.forecasting.scoring.panels import group_table, skill_panels
from stagetune.training.forecasting.scoring.scorecard import Scorecard
from tests.forecasting.made_up import cached, walk
from tests.support.facts import tells

FRAMES = {f"S{seed}": walk(300, seed) for seed in range(6)}


@pytest.fixture(scope="module")
def forecasts():
    """They know a third of what will happen, and S0's are a standard deviation too low."""
    rows = [
        (symbol, frame.timestamp[origin], step, frame.close[origin], frame.close[origin + step])
        for symbol, frame in FRAMES.items()
        for origin in range(200, 297)
        for step in (1, 2, 3)
    ]
    table = pd.DataFrame(rows, columns=["symbol", "origin", "step", "last_close", "actual"])
    spread = 0.01 * np.sqrt(table.step) * table.last_close
    centre = (2 * table.last_close + table.actual) / 3 - spread * (table.symbol == "S0")
    return table.assign(
        **{c: centre + 0.7 * z * spread for c, z in zip(quantile_columns(), NORMAL_SCORES, strict=True)}
    )


@pytest.fixture(scope="module")
def matched(tmp_path_factory):
    bars = cached(tmp_path_factory.mktemp("bars"), FRAMES)
    volatility = Volatility.fit(bars, 3, FRAMES["S0"].timestamp[199])
    return lambda table: with_baselines(with_outcomes(table, bars, 20), bars, 20, volatility)


def test_scores_agree_with_a_plain_calculation_and_the_verdict_with_the_table(forecasts, matched):
    scorecard = Scorecard(matched(forecasts.sample(frac=1, random_state=0)))
    errors = {
        q / 100: (forecasts.actual - forecasts[f"close_q{q:02}"]) / forecasts.last_close for q in (5, 25, 50, 75, 95)
    }
    ours, versus = scorecard.metrics["model"], scorecard.versus
    assert ours["pinball"] == pytest.approx(np.mean([e * (level - (e < 0)) for level, e in errors.items()]))
    assert ours["above_95"] == pytest.approx((errors[0.95] > 0).mean())
    last = forecasts[forecasts.step == 3]
    returns = last[["close_q50", "actual"]].div(last.last_close, axis=0)
    rank_ic = np.mean([day.rank().corr().iloc[0, 1] for _, day in returns.groupby(last.origin)])
    assert ours["rank_ic_low"] < ours["rank_ic"] == pytest.approx(rank_ic)
    for rival in ("baseline", "volatility"):
        change, (low, high) = versus[rival].change, versus[rival].interval
        assert low < change == pytest.approx(ours["pinball"] / scorecard.metrics[rival]["pinball"] - 1)
        assert change < high < 0
        assert tells(versus[rival].detail, f"{-change:.1%} lower", "90%", f"{-low:.1%} lower")
        assert tells(versus[rival].detail, "582 forecasts", "97 dates")


def test_groups_show_what_the_pool_hides(forecasts, matched):
    scorecard = Scorecard(matched(forecasts))
    symbols = scorecard.by("symbol").set_index("symbol")
    assert symbols.above_95["S0"] > 0.3 > 0.1 > symbols.above_95.drop("S0").max()
    assert symbols.skill_high["S0"] < 0 < symbols.skill_low.drop("S0").min()
    assert scorecard.by("step").step.tolist() == [1, 2, 3]
    assert scorecard.by("month").month.tolist() == ["2024-08", "2024-09", "2024-10", "2024-11", "2024-12"]
    assert scorecard.by("volatility").forecasts.tolist() == pytest.approx([194] * 3, abs=6)
    assert skill_panels(scorecard)[-1].table.rows[0][0] == "S0"


def test_medians_alone_are_compared_by_their_error(forecasts, matched):
    scorecard = Scorecard(matched(forecasts[["symbol", "origin", "step", "last_close", "close_q50"]]))
    assert "pinball" not in scorecard.metrics["model"]
    maes = [scorecard.metrics[name]["mae"] for name in ("model", "baseline")]
    assert scorecard.versus["baseline"].change == pytest.approx(maes[0] / maes[1] - 1)
    assert "Above 95%" not in group_table(scorecard, scorecard.by("month")).header


def test_outcomes_are_returns_matched_by_counting_bars(matched):
    times, closes = FRAMES["S1"].timestamp, FRAMES["S1"].close
    asked = [
        ("S1", times[250], 2),
        ("S1", times[298], 2),
        ("S1", times[250] + pd.Timedelta("1h"), 1),
        ("?", times[9], 1),
    ]
    table = matched(pd.DataFrame(asked, columns=["symbol", "origin", "step"]).assign(last_close=7.0))
    assert table.outcome[0] == pytest.approx(7 * closes[252] / closes[250])
    assert table.trailing_volatility[0] == pytest.approx(np.sqrt((closes[231:251].pct_change() ** 2).mean()))
    assert (table.timestamp[0], table.volatility_q50[0]) == (times[252], 7)
    assert table[["outcome", "timestamp"]][1:].isna().all(axis=None)


def test_a_forecast_read_back_from_text_does_not_beat_itself(forecasts, matched):
    table = matched(forecasts)
    table[quantile_columns()] = table[quantile_columns("volatility")].map(lambda close: float(f"{close:.10g}"))
    assert Scorecard(table).versus["volatility"].probability == 0.5
