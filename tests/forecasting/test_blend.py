"""The blend's weights, on simulated quantiles whose worth is known."""

import numpy as np
import pytest

from stagetune.training.forecasting.model.quantiles import NORMAL_SCORES
from stagetune.training.forecasting.stages.weights import fit_blend
from stagetune.training.pipeline.significance import Blocks


def normal(centre, spread):
    return centre + NORMAL_SCORES[:, None, None] * spread * np.ones_like(centre)


def fit(network, outcomes, volatility=1, reach=1):
    volatility = normal(np.zeros_like(outcomes), volatility)
    blend = fit_blend(volatility, network, outcomes, Blocks(np.arange(len(outcomes)), reach), was_fitted=True)
    _, low, *_, high, _ = blend.quantiles(volatility, network)
    return blend, np.mean((low <= outcomes) & (outcomes <= high))


def draws(seed, count=400):
    return np.random.default_rng(seed).normal(size=(3, count, 1))


def test_noise_seldom_earns_a_weight_and_never_much():
    blends = [fit(normal(0.5 * a, np.exp(0.3 * b)), outcomes)[0] for a, b, outcomes in map(draws, range(30))]
    assert sum(blend.has_weight for blend in blends) <= 4
    assert max(max(blend.centre, blend.spread) for blend in blends) <= 0.2


def test_a_network_that_knows_takes_over_and_the_bands_narrow():
    signal, noise, _ = draws(0)
    blend, held = fit(normal(signal, 0.2), signal + 0.2 * noise)
    assert min(blend.centre, blend.spread) >= 0.9
    assert held == pytest.approx(0.9, abs=0.01)


def test_centre_and_spread_are_weighed_apart():
    signal, noise, other = draws(1, 3000)
    overconfident, held = fit(normal(signal, np.exp(other)), 0.5 * signal + 0.87 * noise)
    assert 0.4 <= overconfident.centre <= 0.5 and overconfident.spread <= 0.1
    assert held == pytest.approx(0.9, abs=0.02)
    spread = np.exp(0.6 * signal)
    knows_the_spread, _ = fit(normal(other, spread), spread * noise)
    assert knows_the_spread.centre == 0 and knows_the_spread.spread >= 0.7


def test_bands_that_were_merely_fitted_to_these_outcomes_earn_nothing():
    outcomes = draws(2, 3000)[0]
    assert not fit(normal(0 * outcomes, 1), outcomes, volatility=2)[0].has_weight


def test_three_blocks_are_no_evidence():
    signal, noise, _ = draws(3, 30)
    assert not fit(normal(signal, 0.1), signal + 0.1 * noise, reach=10)[0].has_weight
