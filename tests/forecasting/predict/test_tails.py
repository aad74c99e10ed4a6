"""The range and the volume beyond their outermost quantiles."""

from statistics import NormalDist

import numpy as np
import pytest

import stagetune
from stagetune.training.forecasting.model.quantiles import (
    QUANTILES,
    between_quantiles,
    even_scores,
    even_weights,
    sizes_between,
)
from tests.forecasting.made_up import walk

LEVELS = np.array(QUANTILES) / 100


def at(level, known, in_logs=False):
    score = NormalDist().inv_cdf(level)
    return sizes_between(np.array([score]), between_quantiles(score)[None], known[:, None, None], in_logs).item()


@pytest.mark.parametrize("index", [2.5, 3.5, 4.5])
@pytest.mark.parametrize("chance", [0.0025, 0.001])
def test_far_quantiles_are_passed_as_often_as_they_say(index, chance):
    """Real sizes are about log-logistic around their forecast, with such indices."""
    known = (LEVELS / (1 - LEVELS)) ** (1 / index)
    assert 1 / (1 + at(1 - chance, known) ** index) == pytest.approx(chance, rel=0.3)
    assert at(chance, known) <= (chance / (1 - chance)) ** (1 / index)
    assert [at(level, known) for level in LEVELS] == pytest.approx(known)


@pytest.mark.parametrize("known", [[0, 0, 0, 0, 0, 0, 0.8], [0.1, 0.15, 0.2, 0.3, 0.4, 0.6, 1], [0] * 7])
def test_tails_keep_their_order_and_a_modest_mean(known):
    quantiles = np.tile(np.reshape(known, (-1, 1, 1)), (2, 1))
    volumes, ranges = sizes_between(even_scores(20_000), even_weights(20_000), quantiles, np.array([False, True]))[
        ..., 0
    ]
    assert (np.diff([volumes, ranges], prepend=0) >= 0).all()
    assert volumes[-200:].mean() <= 3 * known[-1]
    assert np.exp(ranges[-200:]).mean() <= 3 * np.exp(known[-1])


def test_the_outermost_paths_are_the_far_quantiles(small_model):
    model = stagetune.load(small_model)
    table, paths = model.predict(walk(60), quantiles=[0.0025, 0.9975], return_paths=True)
    ends = paths.groupby("step").volume.agg(["min", "max"]).to_numpy()
    assert ends == pytest.approx(table[["volume_q00.25", "volume_q99.75"]].to_numpy())
