import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from examples.regression.recipe import Predictor
from stagetune.training.engine.buckets import Bucket, Sampler
from stagetune.training.engine.randomness import shuffled, uniform
from stagetune.training.engine.schedules import rate_schedule

quick = settings(max_examples=25, derandomize=True, deadline=None)


@quick
@given(st.integers(1, 3000), st.integers(0, 2**62))
def test_shuffled_is_a_permutation(size, seed):
    assert sorted(shuffled(np.arange(size), size, seed)) == list(range(size))


@quick
@given(st.lists(st.integers(0, 40), min_size=1, max_size=4).filter(any), st.integers(1, 50))
def test_an_epoch_visits_every_sample_once_within_the_token_budget(sizes, budget):
    buckets = [Bucket(str(index), size, index + 1) for index, size in enumerate(sizes)]
    sampler = Sampler(buckets, Predictor(batch_tokens=budget, epochs=1), seed=0)
    batches = [sampler.samples(step) for step in range(sampler.total_steps)]
    seen = sorted((bucket.name, int(sample)) for bucket, ids in batches for sample in ids)
    assert seen == [(bucket.name, sample) for bucket in buckets for sample in range(bucket.size)]
    assert all(len(ids) == 1 or 0 < len(ids) * bucket.length <= budget for bucket, ids in batches)


def test_each_epoch_has_new_batches():
    sampler = Sampler([Bucket("all", 64, 1)], Predictor(), seed=0)
    first, second = ({frozenset(sampler.samples(8 * epoch + step)[1]) for step in range(8)} for epoch in (0, 1))
    assert not first & second


def test_a_samples_draws_do_not_depend_on_its_neighbours():
    draws = uniform(7, np.arange(1000), 20)
    assert np.array_equal(uniform(7, np.array([5, 900]), 20), draws[[5, 900]])
    assert np.histogram(draws, 4, (0, 1))[0] / draws.size == pytest.approx([0.25] * 4, abs=0.01)


@pytest.mark.parametrize(
    ("name", "first", "middle", "last"),
    [
        ("one-cycle", 0.1, 0.55, 0.1),
        ("cosine", 0.01, 0.55, 0.1),
        ("linear", 0.01, 0.55, 0.1),
        ("constant", 0.01, 1, 1),
        ("polynomial", 0.01, 0.325, 0.1),
        ("inverse-sqrt", 0.01, 0.1 + 0.9 * (100 / 550) ** 0.5, 0.1 + 0.9 * 0.1**0.5),
    ],
)
def test_schedules_warm_up_and_decay_over_the_whole_run(name, first, middle, last):
    share = rate_schedule(Predictor(schedule=name, warmup=0.1, final_rate=0.1), 1000)
    assert [share(step) for step in (999, 0, 549, 99)] == pytest.approx([last, first, middle, 1], abs=0.003)
    for total in (1, 2, 3, 34):
        for warmup in (0, 0.03, 1, 100):
            short = rate_schedule(Predictor(schedule=name, warmup=warmup), total)
            assert all(0 < short(step) <= 1 for step in range(total))
