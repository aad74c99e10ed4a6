"""The scores, the bands and the test, on simulated forecasts whose truth is known."""

import numpy as np
import pytest

from stagetune.training.config.schema import Promote
from stagetune.training.forecasting.model.calibration import (
    PATH_COUNTS,
    Calibration,
    fair_crps,
    sample_quantiles,
    stretched,
)
from stagetune.training.forecasting.model.quantiles import NORMAL_SCORES, QUANTILES
from stagetune.training.forecasting.scoring.formulas import correlations, hits, row_scores
from stagetune.training.pipeline.significance import Blocks, compare_losses
from tests.support.facts import tells


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def scores_of(quantiles, outcomes):
    rows = row_scores(dict(zip(QUANTILES, quantiles.reshape(len(QUANTILES), -1), strict=True)), outcomes.ravel())
    return {name: values.reshape(outcomes.shape) for name, values in rows}


def baseline_scores(spread, outcomes):
    return scores_of(np.multiply.outer(NORMAL_SCORES, spread), outcomes)


def compare_crps(ours, theirs, places, reach):
    return compare_losses(ours, theirs, Blocks(places, reach))


@pytest.mark.parametrize(("paths", "stretch"), [(2, 1), (20, 1), (3, 2.5), (20, 2.5), (20, 0.5)])
def test_crps_of_few_paths_is_the_distributions_own(rng, paths, stretch):
    outcomes = rng.normal(0.3, 1, (40_000, 1))
    exact = baseline_scores(np.ones_like(outcomes), outcomes)["crps"].mean()
    closes = rng.normal(0, 1 / stretch, (len(outcomes), paths, 1))
    assert fair_crps(closes, outcomes, stretch).mean() == pytest.approx(exact, rel=0.01)
    np.testing.assert_allclose(stretched(closes, stretch).mean(1), closes.mean(1), atol=1e-12)


def test_the_baseline_is_calibrated_on_a_random_walk(rng):
    scores = baseline_scores(np.full((20_000, 1), 2.0), rng.normal(0, 2, (20_000, 1)))
    means = {name: values.mean() for name, values in scores.items()}
    expected = {"crps": 2 / np.pi**0.5, "mae": 2 * (2 / np.pi) ** 0.5, "coverage_50": 0.5, "coverage_90": 0.9}
    expected["coverage_98"] = 0.98
    assert {name: means[name] for name in expected} == pytest.approx(expected, rel=0.02)


def simulated(rng, paths, confidence, origins=2000):
    walk = rng.lognormal(-4, 0.5, (origins, 1)) * np.sqrt([1, 2, 3])
    closes = rng.normal(size=(origins, paths, 3)) * walk[:, None] / confidence
    return closes, walk, rng.standard_t(5, walk.shape) * walk


@pytest.mark.parametrize("confidence", [0.5, 3, np.inf], ids=["too wide", "too narrow", "paths all alike"])
def test_calibrated_bands_hold_for_any_number_of_paths(rng, confidence):
    calibration = Calibration.fit(*simulated(rng, PATH_COUNTS[0], confidence))
    for paths in (2, 5, 20, 200):
        closes, walk, outcomes = simulated(rng, paths, confidence)
        scores = scores_of(calibration.quantiles(closes, walk), outcomes)
        assert scores["coverage_98"].mean() == pytest.approx(0.98, abs=0.015)
        assert scores["coverage_90"].mean() == pytest.approx(0.9, abs=0.035)
        assert scores["coverage_50"].mean() == pytest.approx(0.5, abs=0.05)
    assert abs(scores_of(sample_quantiles(closes), outcomes)["coverage_90"].mean() - 0.9) > 0.06
    closes, walk, outcomes = simulated(rng, 1, confidence)
    _, low, *_, high, _ = calibration.quantiles(closes, walk)
    assert np.mean((low <= outcomes) & (outcomes <= high)) == pytest.approx(0.9, abs=0.02)


def test_direction_and_correlations():
    outcomes = np.array([-2, -1, 1, 2, 30, 0, 1, 2, 3, 4.0])
    forecasts = np.array([-2, -1, 1, 2, 3, 4, 3, 2, 1, -1.0])
    scores = correlations(forecasts, outcomes, np.repeat([0, 1], 5)).mean()
    assert hits(forecasts, outcomes)[outcomes != 0].mean() == pytest.approx(8 / 9)
    assert scores["rank_ic"] == pytest.approx(0)
    assert scores["ic"] < -0.1
    assert correlations(forecasts, outcomes, np.arange(10)) is None
    assert hits(0 * forecasts, outcomes).sum() == np.count_nonzero(outcomes) / 2
    assert (correlations(0 * forecasts, outcomes, np.repeat([0, 1], 5)) == 0).all(axis=None)


def pair_of_models(rng, dates, symbols, horizon, edge=0.0):
    """Two forecasters with equally large, slowly changing errors, on symbols that share a market."""
    moves = rng.normal(size=(dates + horizon, 1)) + rng.normal(size=(dates + horizon, symbols))
    prices = moves.cumsum(0)
    outcomes = np.stack([prices[step : step + dates] - prices[:dates] for step in range(1, horizon + 1)], -1)
    scores = []
    for skill in (edge, 0):
        drift = rng.normal(size=(dates + 50, 1)).cumsum(0)
        forecasts = skill * outcomes + (drift[50:] - drift[:-50])[..., None] / 100 * np.arange(1, horizon + 1)
        spread = np.broadcast_to(np.sqrt(2 * np.arange(1, horizon + 1)), outcomes.shape)
        scores.append(baseline_scores(spread, outcomes - forecasts)["crps"].mean(-1).ravel())
    return *scores, np.repeat(np.arange(dates), symbols), horizon


@pytest.mark.parametrize(("dates", "symbols", "horizon"), [(100, 4, 10), (150, 1, 5)])
def test_the_default_gate_promotes_under_a_tenth_of_equally_good_models(rng, dates, symbols, horizon):
    odds = np.array([compare_crps(*pair_of_models(rng, dates, symbols, horizon)).probability for _ in range(300)])
    assert np.mean(odds >= Promote().confidence) < 0.1
    assert np.mean(odds >= 0.5) == pytest.approx(0.5, abs=0.1)


def test_a_real_difference_is_found_both_ways(rng):
    ours, theirs, places, reach = pair_of_models(rng, 300, 4, 10, edge=0.2)
    assert compare_crps(ours, theirs, places, reach).verdict == "better"
    assert compare_crps(theirs, ours, places, reach).verdict == "worse"
    assert compare_crps(ours, ours, places, reach).probability == 0.5


def test_under_ten_blocks_is_unclear_however_large_the_difference(rng):
    comparison = compare_crps(*pair_of_models(rng, 99, 50, 10, edge=0.9))
    assert (comparison.verdict, comparison.probability) == ("unclear", None)
    assert tells(comparison.detail, 9, 10, "blocks")
